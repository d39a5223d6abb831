"""How the kernels are compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba import njit

_FLAGS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "arcp", "nsz"},
    "no_cfunc_wrapper": True,
    "_nrt": False,  # No kernel allocates, so none need count references to its arrays.
}
_INLINED: dict[str, Any] = _FLAGS | {"no_cpython_wrapper": True, "forceinline": True}
helper: Callable[[Any], Any] = njit(**_INLINED)
"""For functions that only compiled code calls. Python's way into one takes as long to compile as the function."""
compiled: Callable[[Any], Any] = njit(cache=True, nogil=True, **_FLAGS)
