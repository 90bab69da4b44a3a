"""Forward passes on the Triton kernels, launched one by one or replayed as CUDA graphs."""
