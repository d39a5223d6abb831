"""How the CPU kernels are compiled and threaded."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numba
import scipy.linalg  # noqa: F401  (loads the BLAS that numba calls, so that `_blas` finds it)
import torch
from threadpoolctl import ThreadpoolController

# Reordering sums lets loops vectorise. Assuming that there is no NaN would hide a diverged model, so that stays off.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "reassoc", "nsz", "arcp"}, "error_model": "numpy", "cache": True}

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
inlined: _Decorator = numba.njit(forceinline=True, **_OPTIONS)
serial: _Decorator = numba.njit(**_OPTIONS)
threaded: _Decorator = numba.njit(parallel=True, **_OPTIONS)
prange: Callable[[int], range] = numba.prange


@cache
def _blas() -> ThreadpoolController:
    # Starting numba's threads resets OpenMP's thread count, which torch shares.
    threads = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(threads)
    return ThreadpoolController().select(internal_api="openblas")


_inside: ContextVar[bool] = ContextVar("inside", default=False)


@contextmanager
def torch_threads() -> Iterator[None]:
    """Run kernels on as many threads as torch has, each with a BLAS of one thread. Nested uses cost nothing."""
    if _inside.get():
        yield
        return
    with _blas().limit(limits=1):
        before, token = numba.get_num_threads(), _inside.set(True)
        numba.set_num_threads(min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        try:
            yield
        finally:
            numba.set_num_threads(before)
            _inside.reset(token)
