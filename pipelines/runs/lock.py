"""One driver at a time in a run folder. A killed driver's lock frees itself."""

from __future__ import annotations

import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from filelock import FileLock, Timeout

from pipelines.base import progress, storage
from pipelines.base.errors import GeoswiftError, StorageError, UserError
from pipelines.base.storage import Location

BEAT_S = 2.0
_SILENT_BEATS = 6


def locked(run: Location) -> AbstractContextManager[Callable[[], None]]:
    """Holds the lock, and gives a function that raises if it has been lost."""
    return _file_lock(run) if storage.is_local(run) else _lease(run)


def _in_use(run: Location) -> UserError:
    return UserError(
        f"Another geoswift is running in {storage.show(run)}; wait for it, stop it, or give another --out."
    )


@contextmanager
def _usable(run: Location) -> Iterator[None]:
    """The lock is the first thing written, so a failure here is a wrong `--out`."""
    try:
        yield
    except (OSError, StorageError) as error:
        reason = error.__cause__ or error
        raise UserError(f"Cannot write in {storage.show(run)}; give another --out ({reason}).") from error


@contextmanager
def _file_lock(run: Location) -> Iterator[Callable[[], None]]:
    lock = FileLock(os.path.join(run.path, ".lock"), timeout=0)
    with _usable(run):
        try:
            lock.acquire()
        except Timeout:
            raise _in_use(run) from None
    try:
        yield lambda: None
    finally:
        lock.release()


@contextmanager
def _lease(run: Location) -> Iterator[Callable[[], None]]:
    """Object stores have no locks, so the holder keeps changing a file. No two clocks are compared."""
    file, holder = storage.child(run, ".lease"), uuid.uuid4().hex
    with _usable(run):
        seen = storage.read_json(file)
    if seen is not None:
        progress.say(f"Checking that the earlier driver of {storage.show(run)} has stopped")
        for _ in range(_SILENT_BEATS):
            time.sleep(BEAT_S)
            if storage.read_json(file) not in (seen, None):
                raise _in_use(run)

    def held() -> bool:
        return (storage.read_json(file) or {}).get("holder") == holder

    with _usable(run):
        storage.write_json(file, {"holder": holder, "beat": 0})
    # Of two drivers that start together, the later writer wins.
    time.sleep(BEAT_S / 2)
    if not held():
        raise _in_use(run)
    done, lost = threading.Event(), threading.Event()

    def beat() -> None:
        while not done.wait(BEAT_S):
            with suppress(OSError, GeoswiftError):  # The next beat tries again.
                if not held():
                    lost.set()
                    return
                storage.write_json(file, {"holder": holder, "beat": time.time()})

    def check() -> None:
        if lost.is_set():
            raise _in_use(run)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield check
    finally:
        done.set()
        thread.join()
        with suppress(OSError, GeoswiftError):
            if held():
                storage.remove(file)
