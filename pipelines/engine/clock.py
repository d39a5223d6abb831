"""A run's time budget, which counts over resumes."""

from __future__ import annotations

import time
from typing import Any

from pipelines.base import storage
from pipelines.runs.layout import RunLayout

_STORE_EVERY_S = 10.0


class Clock:
    def __init__(self, layout: RunLayout, budget: float, began: float) -> None:
        """`began` is when this command did, in seconds since 1970."""
        self._file = layout.standing
        self.spent_before: float = (storage.read_hint(self._file) or {}).get("seconds", 0.0)
        self._start = began - self.spent_before
        self.deadline = self._start + budget
        self.standing: dict[str, Any] = {}
        """What running trials must beat. It is stored with the time."""
        self._stored_at = began

    def store(self) -> None:
        self._stored_at = time.time()
        storage.write_json(self._file, self.standing | {"seconds": self._stored_at - self._start})

    def tick(self) -> None:
        if time.time() - self._stored_at > _STORE_EVERY_S:
            self.store()
