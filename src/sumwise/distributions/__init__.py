"""Scalar distributions that torch lacks, or whose far tails it gets wrong."""
