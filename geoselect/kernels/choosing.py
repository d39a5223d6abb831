"""The one place that decides which kernels serve a model."""

import torch

from geoselect.kernels.cpu.backend import CpuKernels
from geoselect.kernels.gpu.contact import gpu_kernels
from geoselect.kernels.portable import Kernels


def kernels_for(weights: torch.Tensor) -> Kernels:
    """Compiled kernels for float32 on the CPU or on CUDA, and torch for anything else."""
    if weights.dtype != torch.float32:
        return Kernels()
    if weights.is_cuda:
        return gpu_kernels(weights.device)
    return CpuKernels() if weights.is_cpu else Kernels()


def kernels_may_overlap() -> bool:
    """Whether several threads may be in the CPU's kernels at once."""
    import numba

    from geoselect.kernels.cpu.compiled import follow_torch_threads

    follow_torch_threads()
    return numba.threading_layer() != "workqueue"
