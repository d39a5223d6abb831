"""A factorisation's other answers: the values of cells, and how unusual samples are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

import swift
from pipelines.base.errors import UserError
from pipelines.base.progress import counted
from pipelines.data.coding import look_up
from pipelines.data.reading import Column, ReadSettings, open_table
from pipelines.tasks.contract import Asking, Questions, Request
from pipelines.tasks.tensor.planning import user_errors
from pipelines.tasks.tensor.queries import Samples, as_questions, tensor_of

_CELLS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class CellPredictions(Asking):
    model: swift.Factorisation
    modes: Sequence[str]
    labels: Sequence[pa.Array]

    def questions(self, request: Request) -> Questions:
        """A column of indices for each mode."""
        if request.queries is None:
            raise UserError(f"--ask cells needs QUERIES: a table of {', '.join(self.modes)}.")
        source = open_table(
            request.queries, [Column(name, setting="") for name in self.modes], request.settings(ReadSettings)
        )
        table, notes = source.read(), source.warnings
        known = (labels[:size] for labels, size in zip(self.labels, self.model.shape, strict=True))
        cells = np.stack([look_up(table[name], own) for name, own in zip(self.modes, known, strict=True)], 1)
        if (unknown := (cells < 0).any(1)).any():
            name = self.modes[int(cells[row := int(unknown.argmax())].argmin())]
            found = (
                f"{request.queries.path}: the {name} {table[name][row].as_py()[:60]!r} was not fitted "
                f"({counted(int(unknown.sum()), 'such cell')})"
            )
            if not request.skip_unknown:
                raise UserError(f"{found}; add --skip-unknown, or give new samples to geoswift update first.")
            notes.append(f"{found}; they get no rows.")
        return Questions(pa.table(list(cells[~unknown].T), list(self.modes)), _CELLS_AT_ONCE, notes)

    def predict(self, rows: pa.Table, request: Request) -> pa.Table:
        cells = np.stack([column.to_numpy() for column in rows.columns], 1)
        named = [labels.take(column) for labels, column in zip(self.labels, cells.T, strict=True)]
        return pa.table([*named, self.model.predict(cells)], [*self.modes, "expected"])


@dataclass(frozen=True)
class OutlierScores(Asking):
    model: swift.Factorisation
    modes: Sequence[str]
    labels: Sequence[pa.Array]
    read: Callable[[Request], Samples]

    def questions(self, request: Request) -> Questions:
        return as_questions(self.read(request))

    def predict(self, rows: pa.Table, request: Request) -> pa.Table:
        """A row for each of a sample's `top` most surprising cells."""
        with user_errors():
            found = swift.unusual(self.model, tensor_of(rows, self.model.shape), entries=request.top)
        owners, *others = found.indices.T
        named = [labels.take(column) for labels, column in zip(self.labels[1:], others, strict=True)]
        places = np.arange(len(owners)) - np.searchsorted(owners, owners) + 1
        first = {"sample": rows["sample"].take(owners), "score": found.scores[owners], "rank": places}
        last = {"value": found.values, "expected": found.expected, "surprise": found.surprise}
        modes = [f"mode_{name}" if name in {*first, *last} else name for name in self.modes[1:]]
        return pa.table(first | dict(zip(modes, named, strict=True)) | last)
