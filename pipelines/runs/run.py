"""Reading a run folder, also while it is being written."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow.fs import FileType

from pipelines.base import storage
from pipelines.base.errors import Damaged, UserError, curable
from pipelines.base.storage import Location
from pipelines.runs import migrations
from pipelines.runs.layout import COLUMNS_FILE, FORMAT, RunLayout, row_name
from pipelines.tasks.contract import Row, SavedModel, Summary, Trained
from pipelines.tasks.model_files import has_model, read_model
from pipelines.tasks.registry import get_task

if TYPE_CHECKING:
    import pandas as pd

_REPEAT = "run the run's command again, which repeats that trial"
_REDO = f"delete it and {_REPEAT}"
_ANEW = "train again with another --out; pandas can still read results/"
_WRITING_S = 0.2


class Run:
    """The results and the best model of one command. Each call reads the folder as it is now."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._layout = RunLayout(location)
        manifest = read_manifest(self._layout)
        if manifest is None and storage.exists(self._layout.plan(1)):
            raise Damaged(storage.show(self._layout.manifest), "missing", _ANEW)
        if manifest is None:
            raise UserError(f"{storage.show(location)} is not a run; give the --out folder of a train or a search.")
        self.manifest: dict[str, Any] = manifest
        """The content of `run.json`."""
        self.task: str = manifest["task"]
        self.summary = Summary(**manifest["summary"])

    def __repr__(self) -> str:
        return f"<Run {self.task} {storage.show(self.location)}>"

    def results(self) -> pd.DataFrame:
        """One row for each trial that has ended."""
        return self._results().to_pandas()

    def rows(self) -> list[Row]:
        """The same as `results`, as plain values."""
        return self._results().to_pylist()

    def _results(self) -> pa.Table:
        best, table = storage.read_hint(self._layout.best), read_results(self._layout)
        if best and best["trial"] not in table["trial"].to_pylist():
            raise Damaged(storage.show(self._layout.row(best["trial"])), "missing", _REPEAT)
        return table

    def history(self) -> pd.DataFrame:
        """One row for each epoch of each trial."""
        return read_history(self._layout).to_pandas()

    def best(self) -> Row:
        """The result row of the trial whose model is kept."""
        file = self._layout.row(self._best_trial())
        if not storage.exists(file):
            raise Damaged(storage.show(file), "missing", _REPEAT)
        with curable(_REDO):
            return migrations.results(storage.read_table(file)).to_pylist()[0]

    def settings(self) -> Any:
        """The kept model's settings. A setting that is newer than the run has the value that held before it."""
        return self._settings(self._best_trial())

    def model(self) -> SavedModel:
        return self._model(self._best_trial())

    def _settings(self, trial: int) -> Any:
        task = get_task(self.task)
        return task.settings(**migrations.settings(task, read_plan(self._layout, trial)["settings"]))

    def _model(self, trial: int) -> SavedModel:
        return read_model(self._layout.model(trial), f"delete results/{row_name(trial)} and {_REPEAT}")

    def _ended(self, stage: str | None = None) -> list[int]:
        rows = (row for row in self.rows() if stage in (None, row["stage"]))
        return [row["trial"] for row in rows if row["status"] in ("complete", "pruned")]

    def _best_trial(self) -> int:
        with curable("run the run's command again, which writes it anew"):
            best = storage.read_json(self._layout.best)
        # In format 2, the file may name an expert of a jury that was never fitted.
        if best is None or self.manifest["format"] < FORMAT:
            self._require_last_stage()
        with curable("run the run's command again, which writes it anew"):
            if best is None and any(has_model(self._layout.model(trial)) for trial in self._ended()):
                # Or a driver is about to write it.
                time.sleep(_WRITING_S)
                if (best := storage.read_json(self._layout.best)) is None:
                    raise Damaged(storage.show(self._layout.best), "missing")
        if best is None:
            raise UserError(
                f"{storage.show(self.location)} has no model yet; wait for a trial to complete, "
                "or run its command again to resume it."
            )
        return best["trial"]

    def _require_last_stage(self) -> None:
        layout, ended = self._layout, self._ended()
        if (last := len(storage.names(layout.folder("trials")))) in (0, *ended):
            return
        if (plan := read_plan(layout, last))["members"]:
            stage = (storage.read_hint(layout.stages(last)) or {}).get("missing") or "Putting its members together"
            stage = stage if set(ended) >= set(plan["members"]) else "Training its members"
            raise UserError(
                f"{storage.show(self.location)} has no model yet: its {plan['settings']['model']} lacks the stage "
                f"'{stage}'; wait for it, or run its command again to resume it."
            )


def stored_models(run: Run, stage: str | None = None) -> list[Trained]:
    """The kept model, and then any others that the folder holds, such as runners-up; or those of one `stage`."""
    best, ended = run._best_trial(), run._ended(stage)
    others = [trial for trial in ended if trial != best and has_model(run._layout.model(trial))]
    return [Trained(run._model(trial), run._settings(trial)) for trial in (best, *others)]


def open_run(run: Run | storage.PathOrUri) -> Run:
    """Open a run folder or URI. Needs neither Ray nor the training files."""
    return run if isinstance(run, Run) else Run(storage.locate(run))


def open_runs(runs: Sequence[Run | storage.PathOrUri]) -> dict[str, Run]:
    """Each run once, under its folder's name with as many parents as it takes to tell the runs apart."""
    if not runs:
        raise UserError("No run was given; name at least one run folder.")
    opened, depth = {storage.show(run.location): run for run in map(open_run, runs)}, 1
    while len(named := {"/".join(place.split("/")[-depth:]): run for place, run in opened.items()}) < len(opened):
        depth += 1
    return named


def read_manifest(layout: RunLayout) -> dict[str, Any] | None:
    if storage.kind(layout.root) != FileType.Directory:
        return None
    try:
        manifest = storage.read_json(layout.manifest)
        if manifest is None:
            return None
        newer = manifest["format"] > FORMAT
        if not newer and (missing := {"task", "summary"} - manifest.keys()):
            raise KeyError(min(missing))
    except (ValueError, KeyError, TypeError, OSError) as error:
        raise Damaged(storage.show(layout.manifest), "not a readable record of a run", _ANEW) from error
    if newer:
        writer = manifest.get("version", "of a later version")
        raise UserError(f"{storage.show(layout.root)} was written by geoswift {writer}; upgrade to read it.")
    return migrations.manifest(manifest)


def read_plan(layout: RunLayout, trial: int) -> dict[str, Any]:
    with curable("train again with another --out; geoswift results still works"):
        if (plan := storage.read_json(layout.plan(trial))) is None:
            raise Damaged(storage.show(layout.plan(trial)), "missing")
    return migrations.plan(plan)


def read_results(layout: RunLayout) -> pa.Table:
    folder = layout.folder("results")
    unread, tables = set(storage.names(folder)), []
    with suppress(FileNotFoundError, Damaged):
        snapshot = storage.read_table(layout.snapshot)
        files = [row_name(trial) for trial in snapshot["trial"].to_pylist()]
        tables.append(snapshot.filter(pa.array([name in unread for name in files], pa.bool_())))
        unread.difference_update(files)
    with curable(_REDO):
        tables += _parts(folder, unread)
    return migrations.results(_joined(tables, ["trial"]))


def read_history(layout: RunLayout) -> pa.Table:
    folder = layout.folder("history")
    with curable("delete it, and do without that trial's epochs"):
        return _joined(_parts(folder, storage.names(folder)), ["trial", "epoch"])


def stored_columns(folder: Location) -> pa.Schema | None:
    """Of the results or the history. Without it, the parts have their own."""
    with suppress(FileNotFoundError, Damaged):
        return storage.read_table(storage.child(folder, COLUMNS_FILE)).schema
    return None


def _parts(folder: Location, names: Iterable[str]) -> list[pa.Table]:
    files = [
        storage.child(folder, name) for name in sorted(names) if name.endswith(".parquet") and name != COLUMNS_FILE
    ]
    with ThreadPoolExecutor(8) as pool:
        tables = list(pool.map(storage.read_table, files))
    return tables if (schema := stored_columns(folder)) is None else [schema.empty_table(), *tables]


def _joined(tables: list[pa.Table], order: list[str]) -> pa.Table:
    if not tables:
        return pa.table({name: pa.array([], pa.int64()) for name in order})
    return pa.concat_tables(tables, promote_options="permissive").sort_by([(name, "ascending") for name in order])
