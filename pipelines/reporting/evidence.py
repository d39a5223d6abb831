"""Reading what a report shows from a run folder, which a search may be changing meanwhile."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pipelines.base import storage
from pipelines.base.errors import Damaged, UserError, curable
from pipelines.runs import Run
from pipelines.runs.layout import RunLayout
from pipelines.runs.seeds import repeats
from pipelines.tasks.contract import Evidence, Kept, Row
from pipelines.tasks.model_files import read_arrays

_ATTEMPTS = 3


def read_evidence(run: Run) -> Evidence:
    rows = run.rows()
    return Evidence(rows, run.manifest["objective"], _kept(run, rows))


def unfinished(run: Run, rows: Sequence[Row]) -> set[int]:
    """The trials that have begun and have no row."""
    planned = {int(name.removesuffix(".json")) for name in storage.names(RunLayout(run.location).folder("trials"))}
    return planned - {row["trial"] for row in rows}


def traceback_of(run: Run, trial: int) -> str | None:
    file = RunLayout(run.location).traceback(trial)
    with curable("delete it, and do without that traceback"):
        return storage.read_text(file) if storage.exists(file) else None


def _kept(run: Run, rows: Sequence[Row]) -> Kept | None:
    # A better trial replaces the model, and deletes the one that is being read.
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            row, settings, model = run.best(), run.settings(), run.model()
            if run.best()["trial"] == row["trial"]:
                # Ensembles of other members can have the same settings and seed.
                others = (other for other in rows if other["seed"] != row["seed"] or other["trial"] == row["trial"])
                same = repeats(others, row, run.manifest["columns"].values())
                return Kept(row, settings, model, same, _reruns(run, same, row))
        except Damaged:
            if attempt == _ATTEMPTS:
                raise
        except (UserError, FileNotFoundError):
            continue
    return None


def _reruns(run: Run, same: Sequence[Row], kept: Row) -> dict[int, dict[str, np.ndarray]]:
    files = {row["seed"]: RunLayout(run.location).compared(row["trial"]) for row in same if row["seed"] != kept["seed"]}
    with curable("delete it, and compare the other seeds"):
        return {seed: read_arrays(file) for seed, file in files.items() if storage.exists(file)}
