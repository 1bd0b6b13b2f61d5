"""The walks as fused float32 kernels, compiled by numba for this processor."""
