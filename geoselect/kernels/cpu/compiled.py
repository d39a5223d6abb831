"""How the CPU kernels are compiled and threaded."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import torch

# Reordering sums lets loops vectorise. Assuming that there is no NaN would hide a diverged model, so that stays off.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_NOT_FROM_PYTHON: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_ROOT = Path(__file__).parents[2]
_SHARED = "kernels/records.py", "geometry.py", "series.py", "pool.py"
_INLINED = (*_ROOT.glob("kernels/cpu/**/*.py"), *(_ROOT / name for name in _SHARED))


@cache
def _digest(folder: Path) -> str:
    """Of all that a kernel in this folder can inline."""
    files = sorted({*_INLINED, *folder.glob("*.py")})
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def _cached(**options: Any) -> _Decorator:
    """numba checks only the entry function's file, but names the cache after the function: the digest goes there."""

    def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
        function.__qualname__ += f"_{_digest(Path(function.__code__.co_filename).parent)}"
        return numba.njit(cache=True, **options, **_OPTIONS)(function)

    return compiled


inlined: _Decorator = numba.njit(forceinline=True, **_NOT_FROM_PYTHON)
inner: _Decorator = numba.njit(**_NOT_FROM_PYTHON)
serial, threaded = _cached(), _cached(parallel=True)
unlocked = _cached(nogil=True)
"""Serial, and lets other Python threads run meanwhile."""
prange: Callable[[int], range] = numba.prange


def follow_torch_threads() -> int:
    """Let the next kernels use as many threads as torch has, and return their number."""
    wanted = torch.get_num_threads()
    threads = min(wanted, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    numba.set_num_threads(threads)
    # The first call starts numba's threads, which resets the OpenMP count that torch shares.
    if torch.get_num_threads() != wanted:
        torch.set_num_threads(wanted)
    return threads


@inlined
def share(count: int, part: int, parts: int) -> range:
    """One thread's run of `count` tasks. No kernel's result depends on how they are shared out."""
    return range(count * part // parts, count * (part + 1) // parts)
