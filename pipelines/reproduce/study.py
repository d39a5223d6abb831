"""The one harness: each line of a table chooses settings on validation data, repeats them, and is published.

A `Benchmark` measures: `Trainings` by trainings over seeds, and `swift_folds.Folds` by factorisations over folds.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Protocol

import pyarrow as pa

from pipelines.api.training import train_many
from pipelines.base import progress, storage
from pipelines.base.errors import GeoswiftError
from pipelines.engine.trials.spec import Spec
from pipelines.render.formats import FORMATS, Rows, columns_of
from pipelines.runs.layout import subrun
from pipelines.runs.seeds import repeats, spread
from pipelines.tasks.contract import Row
from pipelines.tasks.registry import get_task

Given = Mapping[str, Any]
PROTOCOLS: Mapping[str, Given] = {
    "link": {"refit": "false", "mirrors": "apart"},
    "rank": {"refit": "false", "split": "random", "low_ratings": "like", "newcomers": "counted"},
}
"""By task: how the papers split and test, unless a line says otherwise."""


def grid_of(**choices: Sequence[Any]) -> list[Given]:
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


@dataclass(frozen=True)
class Line:
    labels: Given
    """The cells that name it."""
    settings: Given
    grid: Sequence[Given] = ({},)
    """Further settings, of which validation chooses one entry."""
    by_data: Mapping[str, Given] = field(default_factory=dict)
    """Further cells on some data sets, such as a published figure."""

    def candidates(self) -> list[Given]:
        return [{**self.settings, **entry} for entry in self.grid]


@dataclass(frozen=True)
class Pick:
    line: Line
    entry: Given
    """Of the line's grid."""
    rows: Sequence[Row]
    """One for each seed or fold."""

    def spelled(self) -> str | None:
        return ", ".join(f"{setting}={value}" for setting, value in self.entry.items()) or None

    def tested(self, metrics: Iterable[str]) -> Row:
        """The mean and the deviation of each test metric."""
        return {name: cell for metric in metrics for name, cell in spread(self.rows, f"test_{metric}", metric).items()}


class Benchmark(Protocol):
    def validate(self, lines: Sequence[Line]) -> Iterable[Sequence[float]]:
        """For each line, each candidate's objective: minus infinity if it diverged."""

    def repeat(self, chosen: Sequence[Given]) -> Iterable[Sequence[Row]]:
        """For each line, the measurements of its chosen candidate."""


def run_study(lines: Sequence[Line], bench: Benchmark) -> list[Pick]:
    """The first among a line's best candidates is chosen. A bench keeps what it measured, so a study resumes."""
    entries = []
    for line, values in zip(lines, bench.validate(lines), strict=True):
        if max(values) == -math.inf:
            raise GeoswiftError(f"No trial of the line {dict(line.labels)} completed; see the rows of its run.")
        entries.append(line.grid[values.index(max(values))])
    measured = bench.repeat([{**line.settings, **entry} for line, entry in zip(lines, entries, strict=True)])
    return [Pick(*parts) for parts in zip(lines, entries, measured, strict=True)]


@dataclass
class Trainings:
    """The run `out/tuning` trains every candidate with seed 0, and `out/seeds` the chosen ones with the other seeds."""

    task: str
    data: str
    out: str
    seeds: int
    gpu: bool
    completed: Callable[[Spec], None] | None = None
    """Called for each trial of `tuning` that completes, while its model is there."""
    may_diverge: bool = False
    """Leave out the seeds that diverge, instead of refusing them."""

    def validate(self, lines: Sequence[Line]) -> Iterable[Sequence[float]]:
        grid = [self._stated(given) for line in lines for given in line.candidates()]
        out = subrun(self.out, "tuning")
        self.tuning = train_many(self.task, self.data, out=out, grid=grid, gpu=self.gpu, completed=self.completed)
        rows, objective = self.tuning.rows(), self.tuning.manifest["objective"]
        for line in lines:
            tried = (self._trials(rows, given, 0) for given in line.candidates())
            yield [trials[0][objective] if trials else -math.inf for trials in tried]

    def repeat(self, chosen: Sequence[Given]) -> Iterable[Sequence[Row]]:
        rows = self.tuning.rows()
        if self.seeds > 1:
            grid, out = [self._stated(given) | {"seed": 1} for given in chosen], subrun(self.out, "seeds")
            rows += train_many(self.task, self.data, out=out, grid=grid, seeds=self.seeds - 1, gpu=self.gpu).rows()
        return [self._trials(rows, given, 0 if self.may_diverge else self.seeds) for given in chosen]

    def _stated(self, given: Given) -> dict[str, Any]:
        return {**PROTOCOLS[self.task], **given}

    def _trials(self, rows: Sequence[Row], given: Given, least: int) -> list[Row]:
        wanted = get_task(self.task).settings.model_validate(self._stated(given)).model_dump()
        if failed := repeats(rows, wanted, wanted, "failed"):
            raise GeoswiftError(f"A trial with {dict(given)} failed ({failed[0]['error']}); run the command again.")
        if len(found := repeats(rows, wanted, wanted)) < least:
            raise GeoswiftError(f"Only {len(found)} of {least} trials with {dict(given)} completed; see their rows.")
        return found


def publish(out: str, rows: Rows, *, caption: str) -> None:
    """Print the table, and write it to `out` as `table.parquet`, `table.md` and `table.tex`.

    A column `x` with a column `x_std` shows as mean and deviation, and with `x_se` as mean and standard error.
    """
    folder = storage.locate(out)
    table = pa.table({name: [row.get(name) for row in rows] for name in columns_of(rows)})
    storage.write_table(storage.child(folder, "table.parquet"), table)
    rows = [{re.sub("_se$", "_std", name): value for name, value in row.items()} for row in rows]
    storage.write_bytes(storage.child(folder, "table.md"), f"{caption}\n\n{FORMATS['markdown'](rows)}\n".encode())
    storage.write_bytes(storage.child(folder, "table.tex"), f"{FORMATS['latex'](rows)}\n".encode())
    print(f"{caption}\n\n{FORMATS['table'](rows)}")
    progress.say(f"The table is in {storage.show(folder)}: table.parquet, table.md and table.tex")
