"""First contact with a GPU: the Triton kernels serve it only after each has agreed with its twin there."""

import os
import warnings
from collections.abc import Callable
from functools import cache

import torch

from geoselect.kernels.gpu import twins
from geoselect.kernels.portable import Kernels


def _triton_kernels() -> Kernels:
    from geoselect.kernels.gpu.backend import TritonKernels

    return TritonKernels()


def comparisons(device: torch.device | str) -> dict[str, Callable[[], float]]:
    """For each kernel, a call that holds it to its twin and gives their difference. `ImportError` without Triton."""
    return twins.comparisons(_triton_kernels(), device)


@cache
def _objection(device: torch.device) -> str | None:
    try:
        for compare in comparisons(device).values():
            compare()
    except torch.OutOfMemoryError:
        raise  # This says nothing of the kernels, so they are tried again.
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}"
    return None


def gpu_kernels(device: torch.device) -> Kernels:
    if os.environ.get("GEOSWIFT_KERNELS") == "torch":
        return Kernels()
    if objection := _objection(device):
        cure = "see geoswift doctor --gpu, or set GEOSWIFT_KERNELS=torch"
        warnings.warn(
            f"geoselect uses torch on {device}, which is slower than Triton ({objection}); {cure}", stacklevel=1
        )
        return Kernels()
    return _triton_kernels()
