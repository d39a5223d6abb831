"""`load`: a run's model held in memory."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from geoselect.tables.mapped import is_mapped
from pipelines.api.asking import Posed, as_frame, posed, posed_alike
from pipelines.base.storage import PathOrUri
from pipelines.data.frames import Data
from pipelines.runs import Run, open_run
from pipelines.tasks.contract import Request
from pipelines.tasks.registry import get_task

if TYPE_CHECKING:
    import pandas as pd

_TURN = threading.Lock()
"""One for all models: answers keep caches, and without OpenMP numba ends a process that enters two kernels at once."""


class Model:
    """A run's model, which answers without Ray and without the run's folder. Any thread may call it."""

    def __init__(self, run: Run | PathOrUri) -> None:
        opened = open_run(run)
        self.task: str = opened.task
        saved = opened.model()
        held = {name: np.array(array) if is_mapped(array) else array for name, array in saved.arrays.items()}
        self._answers = get_task(self.task).answers(replace(saved, arrays=held), opened.settings())
        with _TURN:
            self._answers.warm()

    def __repr__(self) -> str:
        return f"<Model {self.task}>"

    def predict(
        self,
        queries: Data | None = None,
        *,
        top: int = 10,
        keep_known: bool = False,
        allow: Data | None = None,
        deny: Data | None = None,
        settings: Mapping[str, Any] | None = None,
        explain: bool = False,
        names: Data | None = None,
        given: Data | None = None,
        skip_unknown: bool = False,
        type: str | None = None,
        ask: str = "weights",
        features: Data | None = None,
    ) -> pd.DataFrame:
        """As `pipelines.predict`. Nothing of one call reaches another."""
        asked = Request(
            reading=settings or {},
            top=top,
            keep_known=keep_known,
            explain=explain,
            skip_unknown=skip_unknown,
            of_type=type,
            ask=ask,
        )
        with _TURN:
            return _answered(
                posed(
                    self._answers, asked, queries, names=names, features=features, given=given, allow=allow, deny=deny
                )
            )

    def similar(
        self,
        ids: Data | None = None,
        *,
        top: int = 10,
        names: Data | None = None,
        skip_unknown: bool = False,
        settings: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """As `pipelines.similar`."""
        asked = Request(reading=settings or {}, top=top, skip_unknown=skip_unknown)
        with _TURN:
            return _answered(posed_alike(self._answers, asked, ids, names))


def load(run: Run | PathOrUri) -> Model:
    """Read a run's model once, to answer many requests quickly."""
    return Model(run)


def _answered(question: Posed) -> pd.DataFrame:
    answers, request, slices = question
    return as_frame(answers.predict(rows, request) for rows in slices)
