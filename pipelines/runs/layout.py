"""Where each thing lies in a run folder, and the columns of its tables."""

from __future__ import annotations

import types
import typing
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pipelines.base.storage import Location, child
from pipelines.tasks.contract import Row, Task

FORMAT = 3
"""Raised only for a change that an older version would misread. New columns and new keys are not such changes."""

COLUMNS_FILE = "0.parquet"
"""No rows, and every column. It sorts first, and pandas and pyarrow take a folder's columns from its first file."""

RECORDS = frozenset(
    {"run.json", "best.json", "standing.json", "snapshot.parquet"}
    | {"results", "history", "trials", "errors", "checkpoints", "models", "compared"}
)
"""Every name at the top of a `RunLayout`."""
PREPARED = "prepared"
"""The prepared data of a run on a cluster. It is written before the folder becomes a run."""

_LEADING = {
    "trial": pa.int64(),
    "stage": pa.string(),
    "status": pa.string(),
    "error": pa.string(),
    "task": pa.string(),
    "dataset": pa.string(),
    "data_hash": pa.string(),
    "version": pa.string(),
}
_TRAILING = {
    "best_epoch": pa.int64(),
    "epochs_run": pa.int64(),
    "seconds": pa.float64(),
    "workers": pa.int64(),
    "parameters": pa.int64(),
    "backend": pa.string(),
    "partitions_run": pa.int64(),
    "fidelity": pa.float64(),
    "race_score": pa.float64(),
    "members": pa.string(),
}
_ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


@dataclass(frozen=True)
class RunLayout:
    root: Location

    @property
    def manifest(self) -> Location:
        return child(self.root, "run.json")

    @property
    def best(self) -> Location:
        """Names the trial whose model is kept."""
        return child(self.root, "best.json")

    @property
    def standing(self) -> Location:
        """What running trials must beat, and the time spent."""
        return child(self.root, "standing.json")

    @property
    def snapshot(self) -> Location:
        """A copy of the rows so far in one file, which spares readers a request for each."""
        return child(self.root, "snapshot.parquet")

    def folder(self, name: str) -> Location:
        return child(self.root, name)

    def row(self, trial: int) -> Location:
        return child(self.root, "results", row_name(trial))

    def history(self, trial: int) -> Location:
        return child(self.root, "history", row_name(trial))

    def plan(self, trial: int) -> Location:
        return child(self.root, "trials", f"{trial:06}.json")

    def traceback(self, trial: int) -> Location:
        return child(self.root, "errors", f"{trial:06}.txt")

    def checkpoint(self, trial: int) -> Location:
        return child(self.root, "checkpoints", f"{trial:06}")

    def stages(self, trial: int) -> Location:
        """How far an ensemble has come. The shards of its stages lie beside it."""
        return child(self.checkpoint(trial), "stages.json")

    def stage_inputs(self, trial: int) -> Location:
        return child(self.checkpoint(trial), "inputs.safetensors")

    def model(self, trial: int) -> Location:
        return child(self.root, "models", f"{trial:06}")

    def compared(self, trial: int) -> Location:
        """What stays of a final trial's model. A run may have none."""
        return child(self.root, "compared", f"{trial:06}.safetensors")


def subrun(out: str, name: str) -> str:
    """The folder `name` inside `out`, which may be a URI with options."""
    place, mark, options = out.partition("?") if "://" in out else (out, "", "")
    return f"{place.rstrip('/')}/{name}{mark}{options}"


def row_name(trial: int) -> str:
    return f"{trial:06}.parquet"


def members_of(row: Row) -> list[int]:
    """The trials that an ensemble is made of. Its cell joins them by `+`."""
    return [int(trial) for trial in row["members"].split("+")] if row.get("members") else []


def setting_columns(task: Task) -> dict[str, str]:
    """Each setting's column: its name, after `setting_` where a result column has that name already."""
    taken = {*_LEADING, *_TRAILING, *_metric_columns(task.metrics, ("valid", "test")), "run", "seeds"}
    return {name: f"setting_{name}" if name in taken else name for name in task.settings.model_fields}


def results_schema(task: Task) -> pa.Schema:
    fields = task.settings.model_fields
    settings = {column: _arrow_type(fields[name].annotation) for name, column in setting_columns(task).items()}
    return pa.schema({**_LEADING, **settings, **_metric_columns(task.metrics, ("valid", "test")), **_TRAILING})


def history_schema(task: Task) -> pa.Schema:
    columns = {"trial": pa.int64(), "epoch": pa.int64(), "loss": pa.float64(), "train_seconds": pa.float64()}
    return pa.schema({**columns, **_metric_columns(task.metrics, ("valid",))})


def _metric_columns(metrics: Iterable[str], splits: Iterable[str]) -> dict[str, pa.DataType]:
    return {f"{split}_{metric}": pa.float64() for split in splits for metric in metrics}


def _arrow_type(annotation: Any) -> pa.DataType:
    kinds = _kinds(annotation) - {type(None)}
    if kinds == {int, float}:
        return pa.float64()
    return _ARROW_TYPES.get(kinds.pop(), pa.string()) if len(kinds) == 1 else pa.string()


def _kinds(annotation: Any) -> set[type]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return {type(argument) for argument in arguments}
    if origin is typing.Annotated:
        return _kinds(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return {kind for argument in arguments for kind in _kinds(argument)}
    return {annotation}


def as_table(rows: Iterable[Row], schema: pa.Schema) -> pa.Table:
    """A setting that takes a number or a word has a text column."""
    text = {field.name for field in schema if field.type == pa.string()}
    cells = [{k: str(v) if k in text and v is not None else v for k, v in row.items()} for row in rows]
    return pa.Table.from_pylist(cells, schema)
