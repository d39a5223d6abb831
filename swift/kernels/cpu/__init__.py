"""The kernels in numba, run by threads."""
