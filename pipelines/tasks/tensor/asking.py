"""A factorisation's other answers: the values of cells, and how unusual samples are."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

import swift
from pipelines.base.errors import UserError
from pipelines.base.progress import counted
from pipelines.data.coding import look_up
from pipelines.data.reading import Column, ReadSettings, open_table
from pipelines.tasks.contract import Asking, Questions, Request
from pipelines.tasks.tensor.corpus import distinct_names
from pipelines.tasks.tensor.filling import by_factors
from pipelines.tasks.tensor.planning import user_errors
from pipelines.tasks.tensor.queries import Samples, as_questions, tensor_of
from swift.completion.filling import widened

_CELLS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class CellPredictions(Asking):
    model: swift.Factorisation
    modes: Sequence[str]
    labels: Sequence[pa.Array]
    arrays: Mapping[str, np.ndarray]
    """Of the saved model. `completion` keeps its estimates of the gaps there."""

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
        figures = self._figures(cells)
        return pa.table(
            [*named, *figures.values()], [*distinct_names([*figures, *self.modes])[len(figures) :], *figures]
        )

    def _figures(self, cells: np.ndarray) -> dict[str, np.ndarray]:
        expected = self.model.predict(cells)
        if len(self.arrays.get("gaps.estimates", ())):
            gaps, places = self.arrays["gaps.places"], np.ravel_multi_index(tuple(cells.T), self.model.shape)
            at = np.searchsorted(gaps, places).clip(max=len(gaps) - 1)
            expected = np.where(gaps[at] == places, self.arrays["gaps.estimates"][at, 0], expected)
        return {"expected": expected}


class GapPredictions(CellPredictions):
    def questions(self, request: Request) -> Questions:
        if request.queries is not None:
            raise UserError("--ask missing fills every gap; leave QUERIES out, or use --ask cells.")
        if "gaps.places" not in self.arrays:
            raise UserError(
                "This run keeps no list of gaps; train again with measure=error and a holdout, or use --ask cells."
            )
        cells = np.unravel_index(self.arrays["gaps.places"], self.model.shape)
        notes = ["The data has no missing cells. One that is not listed is 0."] * (not len(cells[0]))
        return Questions(pa.table(list(cells), list(self.modes)), _CELLS_AT_ONCE, notes)

    def _figures(self, cells: np.ndarray) -> dict[str, np.ndarray]:
        places = np.ravel_multi_index(tuple(cells.T), self.model.shape)
        if "gaps.estimates" in self.arrays:
            estimates = self.arrays["gaps.estimates"][np.searchsorted(self.arrays["gaps.places"], places)]
        else:
            estimates = widened(by_factors(self.model, places), self.arrays["widening"][0])
        return dict(zip(("expected", "low", "high"), estimates.astype(float).T, strict=True))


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
