"""How the kernels are compiled, and when their machine code on disk is out of date."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit

_SOURCES = [*sorted(Path(__file__).parent.rglob("[!.]*.py")), Path(__file__).parents[1] / "interface.py"]
_DIGEST = hashlib.sha256(b"".join(file.read_bytes() for file in _SOURCES)).hexdigest()[:16]

_FLAGS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "arcp", "nsz"},
    "no_cfunc_wrapper": True,
    "_nrt": False,  # No kernel allocates, so none need count references to its arrays.
}
_INLINED: dict[str, Any] = _FLAGS | {"no_cpython_wrapper": True, "forceinline": True}
helper: Callable[[Any], Any] = njit(**_INLINED)
"""For functions that only compiled code calls. Python's way into one takes as long to compile as the function."""


def compiled(function: Any) -> Any:
    """For functions that Python calls. They are cached on disk until a file here, or the interface, changes.

    numba watches only the function's own file, and not those of the helpers, records and constants compiled into it.
    It names the cache's files after the function, so the digest goes into that name.
    """
    function.__qualname__ += f"_{_DIGEST}"
    return njit(cache=True, nogil=True, **_FLAGS)(function)
