"""Where a job's processes keep compiled kernels. numba would keep them beside the code, which is new in every job."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba.core import config
from numba.core.caching import InTreeCacheLocator

from geoselect.tables.folders import cache_folder


class OnTheNode(InTreeCacheLocator):
    """A kernel's name holds a digest of its code, so every version can share one folder."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        super().__init__(function, file)
        self._package = function.__module__.rpartition(".")[0]

    def get_cache_path(self) -> str:
        return f"{config.CACHE_DIR or cache_folder()}/kernels/{self._package}"  # type: ignore[attr-defined]

    def get_source_stamp(self) -> int:
        return 0

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> OnTheNode | None:
        ours = function.__module__.startswith(("geoselect.", "swift."))
        return super().from_function(function, file) if ours else None
