"""The kernels in Triton, for float32 on CUDA. `contact` and `twins` can be imported without Triton."""
