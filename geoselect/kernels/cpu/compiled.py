"""How the CPU kernels are compiled, and how many threads they get."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import torch
from filelock import FileLock
from numba.core.compiler_lock import global_compiler_lock

# Reordering sums lets loops vectorise. Assuming that there is no NaN would hide a diverged model, so that stays off.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_NOT_FROM_PYTHON: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
_UNCOUNTED: dict[str, Any] = _NOT_FROM_PYTHON | {"_nrt": False}

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_ROOT = Path(__file__).parents[2]
_SHARED = "kernels/records.py", "geometry.py", "series.py", "pool.py"
_INLINED = (*_ROOT.glob("kernels/cpu/**/*.py"), *(_ROOT / name for name in _SHARED))


@cache
def _digest(folder: Path) -> str:
    """Of all that a kernel in this folder can inline."""
    files = sorted({*_INLINED, *folder.glob("*.py")})
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def cached(**options: Any) -> _Decorator:
    """numba checks only the entry function's file, but names the cache after the function: the digest goes there."""

    def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
        function.__qualname__ += f"_{_digest(Path(function.__code__.co_filename).parent)}"
        kernel = numba.njit(cache=True, **options, **_OPTIONS)(function)
        lock = Path(kernel.stats.cache_path, f"{function.__module__}.{function.__name__}.lock")
        kernel.compile = partial(_in_turn, kernel.compile, lock)
        return kernel

    return compiled


def _in_turn(compile: Callable[[Any], Any], lock: Path, signature: Any) -> Any:
    """Of the processes that want a kernel at once, one compiles it, and the others then find it in the cache."""
    with global_compiler_lock, ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # Without a lock, each compiles for itself.
            held.enter_context(FileLock(lock))
        return compile(signature)


inlined: _Decorator = numba.njit(forceinline=True, **_UNCOUNTED)
"""It may neither make nor return an array: it counts no references, which took two fifths of a rule's walk."""
inner: _Decorator = numba.njit(**_NOT_FROM_PYTHON)
serial, unlocked = cached(), cached(nogil=True)
"""The second lets other Python threads run meanwhile."""


@cache
def _start_threads() -> None:
    """Loading any threaded kernel would start them too. That resets the OpenMP count, which torch shares."""
    wanted = torch.get_num_threads()
    numba.get_num_threads()
    if torch.get_num_threads() != wanted:
        torch.set_num_threads(wanted)


def follow_torch_threads(*, worth_it: bool = True) -> int:
    """Let the next kernels use as many threads as torch has, and return their number."""
    _start_threads()
    threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS) if worth_it else 1  # type: ignore[attr-defined]
    if threads > 1:  # A kernel of one part never meets numba's threads.
        numba.set_num_threads(threads)
    return threads


@inlined
def share(count: int, part: int, parts: int) -> range:
    """One thread's run of `count` tasks. No kernel's result depends on how they are shared out."""
    return range(count * part // parts, count * (part + 1) // parts)
