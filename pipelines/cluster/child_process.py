"""A plain child process, for one training on a machine where no Ray runs.

Like a Ray worker, it keeps its threads, its memory and its crashes from the caller, and ends with the caller.
This file imports little, so that the child can load torch while its parent loads the rest.
"""

from __future__ import annotations

import gc
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from pipelines.base.imports import python_path

T = TypeVar("T")

_ahead: ContextVar[list[_Child] | None] = ContextVar("ahead", default=None)


class Died(Exception):
    """With the end of what the process printed."""


class _Child:
    def __init__(self) -> None:
        self._pipe, theirs = Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # Left to itself, Ray would start on first use, and with none of our switches.
        variables = {"PYTHONPATH": python_path(), "RAY_ENABLE_AUTO_CONNECT": "0"}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                process_group=0,  # Ctrl-C is for the parent.
            )

    def call(self, function: Callable[..., T], *arguments: Any, hear: Callable[[str], None]) -> T:
        try:
            self._pipe.send((function, arguments))
            while isinstance(answer := self._pipe.recv(), str):
                hear(answer)
        except (EOFError, ConnectionError):
            status = self._process.wait()
            self._log.seek(0)
            raise Died(f"{self._log.read()[-10_000:].decode(errors='replace')}\nExit status {status}") from None
        return answer[0]

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()
        self._log.close()


@contextmanager
def started_ahead(wanted: bool) -> Iterator[None]:
    """Start now the process of the first `call` in this context. What an outer context started is kept if wanted."""
    outer = _ahead.get()
    if outer and not wanted:
        outer.pop().end()
    if outer or not wanted:
        yield
        return
    token = _ahead.set(waiting := [_Child()])
    try:
        yield
    finally:
        _ahead.reset(token)
        for child in waiting:
            child.end()


def call(function: Callable[..., T], *arguments: Any, hear: Callable[[str], None]) -> T:
    """`function(say, *arguments)` in a process of its own, which must catch its errors. `hear` gets what it says."""
    child = waiting.pop() if (waiting := _ahead.get()) else _Child()
    try:
        return child.call(function, *arguments, hear=hear)
    finally:
        child.end()


def _serve(pipe: Connection) -> None:
    def end_with_parent() -> None:
        with suppress(EOFError, OSError):
            pipe.recv()
        os._exit(1)

    # Imports and the compiler make many objects and little garbage.
    gc.set_threshold(100_000)
    for name in ("torch", "numba"):
        import_module(name)
    function, arguments = pipe.recv()
    threading.Thread(target=end_with_parent, daemon=True).start()
    pipe.send((function(pipe.send, *arguments),))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
