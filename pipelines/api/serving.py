"""`load`: a run's model held in memory."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from geoselect.kernels.choosing import kernels_may_overlap
from geoselect.tables.mapped import is_mapped
from pipelines.api.asking import Posed, as_frame, posed, posed_alike
from pipelines.base.storage import PathOrUri
from pipelines.data.frames import Data
from pipelines.runs import Run, open_run
from pipelines.tasks.contract import Request
from pipelines.tasks.registry import get_task

if TYPE_CHECKING:
    import pandas as pd

_EVERY_MODELS_TURN = threading.Lock()


def _turn() -> threading.Lock:
    """A model's answers keep caches. Only without OpenMP must models wait for each other: numba then ends a process
    that enters two kernels at once."""
    return threading.Lock() if kernels_may_overlap() else _EVERY_MODELS_TURN


class Model:
    """A run's model, which answers without Ray and without the run's folder. Any thread may call it."""

    def __init__(self, run: Run | PathOrUri) -> None:
        opened = open_run(run)
        self.task: str = opened.task
        saved = opened.model()
        held = {name: np.array(array) if is_mapped(array) else array for name, array in saved.arrays.items()}
        self._answers = get_task(self.task).answers(replace(saved, arrays=held), opened.settings())
        self._turn = _turn()
        with self._turn:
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
        where: Sequence[str] = (),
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
            where=where,
        )
        return as_frame(
            [self.table(asked, queries, names=names, features=features, given=given, allow=allow, deny=deny)]
        )

    def similar(
        self,
        ids: Data | None = None,
        *,
        top: int = 10,
        names: Data | None = None,
        skip_unknown: bool = False,
        settings: Mapping[str, Any] | None = None,
        allow: Data | None = None,
        deny: Data | None = None,
        where: Sequence[str] = (),
    ) -> pd.DataFrame:
        """As `pipelines.similar`."""
        asked = Request(reading=settings or {}, top=top, skip_unknown=skip_unknown, where=where)
        return as_frame([self.table(asked, ids, posed_alike, names=names, allow=allow, deny=deny)])

    def table(
        self, asked: Request, queries: Data | None, pose: Callable[..., Posed] = posed, **tables: Any
    ) -> pa.Table:
        """What both calls share, and the server uses."""
        with self._turn:
            answers, request, slices = pose(self._answers, asked, queries, **tables)
            return pa.concat_tables(answers.predict(rows, request) for rows in slices)


def load(run: Run | PathOrUri) -> Model:
    """Read a run's model once, to answer many requests quickly."""
    return Model(run)
