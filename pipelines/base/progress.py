"""Progress, on standard error: a live line on a terminal, plain lines in a log."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LOG_EVERY_S = 10.0
_SILENT = ContextVar("silent", default=False)


def say(message: str) -> None:
    if not _SILENT.get():
        print(message, file=sys.stderr, flush=True)


@contextmanager
def silence() -> Iterator[None]:
    """For this thread. A server's log is no place for its clients' ids."""
    before = _SILENT.set(True)
    try:
        yield
    finally:
        _SILENT.reset(before)


@contextmanager
def live() -> Iterator[Callable[[str], None]]:
    """Gives a function that shows the latest state. A log gets at most one such line in ten seconds."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status("") as status:
            yield lambda state: status.update(Text(state))
        return
    shown, shown_at = "", -_LOG_EVERY_S

    def show(state: str) -> None:
        nonlocal shown, shown_at
        if state != shown and time.monotonic() - shown_at >= _LOG_EVERY_S:
            shown, shown_at = state, time.monotonic()
            say(state)

    yield show


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 0):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def counted(number: int, singular: str, plural: str | None = None) -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"
