"""How the CPU kernels are compiled and threaded."""

from collections.abc import Callable
from typing import Any

import numba
import torch

# Reordering sums lets loops vectorise. Assuming that there is no NaN would hide a diverged model, so that stays off.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "reassoc", "nsz", "arcp"}, "error_model": "numpy", "cache": True}

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
inlined: _Decorator = numba.njit(forceinline=True, **_OPTIONS)
serial: _Decorator = numba.njit(**_OPTIONS)
threaded: _Decorator = numba.njit(parallel=True, **_OPTIONS)
prange: Callable[[int], range] = numba.prange


def follow_torch_threads() -> None:
    """Let the next kernel use as many threads as torch has."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    # The first call starts numba's threads, which resets the OpenMP count that torch shares.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
