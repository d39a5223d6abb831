"""The one place that decides which kernels serve a model."""

import torch

from geoselect.kernels.cpu.backend import CpuKernels
from geoselect.kernels.portable import Kernels


def kernels_for(weights: torch.Tensor) -> Kernels:
    """Compiled kernels for float32 on the CPU, and torch for anything else."""
    return CpuKernels() if weights.is_cpu and weights.dtype == torch.float32 else Kernels()
