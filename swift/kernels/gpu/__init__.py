"""The kernels in Triton, for CUDA. `contact` can be imported without Triton."""
