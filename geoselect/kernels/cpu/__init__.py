"""The numba kernels, for float32 on a CPU."""
