"""The CUDA model runner: Triton kernels, launched eagerly or replayed as CUDA graphs."""
