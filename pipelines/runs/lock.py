"""One driver at a time in a run folder. A killed driver's lock frees itself."""

from __future__ import annotations

import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from filelock import FileLock, Timeout

from pipelines import progress, storage
from pipelines.errors import GeoswiftError, UserError
from pipelines.task import Location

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
def _file_lock(run: Location) -> Iterator[Callable[[], None]]:
    lock = FileLock(os.path.join(run.path, ".lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise _in_use(run) from None
    except OSError as error:
        raise UserError(f"Cannot write in {run.path}: {error.strerror}; give another --out.") from error
    try:
        yield lambda: None
    finally:
        lock.release()


@contextmanager
def _lease(run: Location) -> Iterator[Callable[[], None]]:
    """Object stores have no locks, so the holder keeps changing a file. No two clocks are compared."""
    file, holder = storage.child(run, ".lease"), uuid.uuid4().hex
    if (seen := storage.read_json(file)) is not None:
        progress.say(f"Checking that the earlier driver of {storage.show(run)} has stopped")
        for _ in range(_SILENT_BEATS):
            time.sleep(BEAT_S)
            if storage.read_json(file) not in (seen, None):
                raise _in_use(run)

    def held() -> bool:
        return (storage.read_json(file) or {}).get("holder") == holder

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
