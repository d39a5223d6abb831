"""The cache's copies of users' data: closed to other users, and bounded.

An entry is a folder. Whoever uses one holds a shared lock on it, and only an entry that nobody holds is evicted.
"""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import uuid
import weakref
from contextlib import suppress
from pathlib import Path

from geoselect.tables.folders import cache_folder
from pipelines.base.errors import UserError

MOST_ENTRIES = 32
_MOST_GB = "5"
_WITH_IDS = ("prepared", "copies", "encoded")
_FOLDERS = {*_WITH_IDS, "data", "demo", "kernels"}
_ENTRY = re.compile(r"[a-z]+-[0-9a-f]{24}|[0-9a-f]{32}(\.partial)?")
"""The names that we give. Nothing else is ever deleted, wherever the cache was pointed."""
_LOCK = ".in-use"


class Lease:
    """Creates an entry if it is missing, and keeps it from eviction for as long as this object lives."""

    def __init__(self, entry: Path) -> None:
        self.entry = entry
        try:
            make_private()
            entry.parent.mkdir(0o700, parents=True, exist_ok=True)
            while (lock := _locked(entry, fcntl.LOCK_SH)) is None:
                entry.mkdir(0o700, exist_ok=True)
            weakref.finalize(self, os.close, lock)
            os.utime(entry)
        except OSError as error:
            raise UserError(
                f"Cannot keep private data in the cache ({error}); set GEOSWIFT_CACHE to a folder of your own."
            ) from error

    def evict_others(self) -> None:
        """Bring the entry's folder within the limits. The entries that were used longest ago go first."""
        most_bytes = _most_bytes()
        sizes, last_used = {}, {}
        for entry in self.entry.parent.iterdir():
            with suppress(FileNotFoundError):  # Another process is evicting too.
                if _ENTRY.fullmatch(entry.name):
                    last_used[entry] = entry.stat().st_mtime_ns
                    sizes[entry] = sum(file.stat().st_size for file in entry.rglob("*") if file.is_file())
        for entry in sorted(sizes, key=last_used.__getitem__):
            if (len(sizes) > MOST_ENTRIES or sum(sizes.values()) > most_bytes) and _evict(entry):
                del sizes[entry]


def make_private() -> None:
    """Also where an earlier version made the folders. A cache that holds others' files is closed only around ours."""
    root = cache_folder()
    root.mkdir(0o700, parents=True, exist_ok=True)
    names = {child.name for child in root.iterdir()}
    for folder in [*(root / name for name in names.intersection(_WITH_IDS)), *([root] if names <= _FOLDERS else [])]:
        if folder.stat().st_mode & 0o077:
            folder.chmod(0o700)


def _most_bytes() -> float:
    text = os.environ.get("GEOSWIFT_CACHE_GB") or _MOST_GB
    if not re.fullmatch(r"\d*\.?\d+", text):
        raise UserError(f"GEOSWIFT_CACHE_GB is {text!r}; set it to a number of gigabytes, such as {_MOST_GB}.")
    return float(text) * 1e9


def _locked(entry: Path, kind: int) -> int | None:
    """The open lock file; or None if the entry is gone, or is held and `kind` does not wait."""
    with suppress(FileNotFoundError):
        lock = os.open(entry / _LOCK, os.O_RDWR | os.O_CREAT, 0o600)
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(lock, kind)
            if os.path.samestat(os.fstat(lock), os.stat(entry / _LOCK)):
                return lock
        os.close(lock)
    return None


def _evict(entry: Path) -> bool:
    """Whether it is gone."""
    if (lock := _locked(entry, fcntl.LOCK_EX | fcntl.LOCK_NB)) is None:
        return not entry.exists()
    # Renamed first, so that nobody finds half of it.
    doomed = entry.rename(entry.with_name(uuid.uuid4().hex))
    os.close(lock)
    shutil.rmtree(doomed, ignore_errors=True)
    return True
