"""Probabilistic models that answer questions exactly."""
