"""The walks as Triton kernels, for float32 on a CUDA card."""
