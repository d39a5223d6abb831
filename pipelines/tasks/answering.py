"""What the tasks' answers share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geoselect import Pool
from pipelines.base.errors import UserError
from pipelines.data.coding import look_up
from pipelines.tasks.coded import SPLITS, Coded, Schema, counted
from pipelines.tasks.contract import Request, SavedModel
from pipelines.tasks.refitting import stacked, stages

Breakdown = list[Mapping[str, str | float]]

_FREQUENCY_EDGES = (0, 1, 5, 20, 100)
_FREQUENCY_NAMES = ("0", "1-4", "5-19", "20-99", "100+")
_SCORES_AT_ONCE = 1 << 23
_ROWS_AT_ONCE = 1 << 19

COMBINED = {
    "sum": "sum_i s_i",
    "logsumexp": "log sum_i exp(s_i)",
    "weighted_logsumexp": "log sum_i weights_i exp(s_i)",
}
GEOMETRY_NOTE = """\
`spaces.parquet` gives each space's `kind` (`P` ball, `E` flat, `D` sphere) and the coordinates `start:stop` that it
takes up in a vector. Vectors are tangent at the origin. With a signed curvature c:

    exp0(v)  = tan(sqrt(c) |v|) v / (sqrt(c) |v|)
    x (+) y  = ((1 - 2c<x,y> - c|y|^2) x + (1 + c|x|^2) y) / (1 - 2c<x,y> + c^2 |x|^2 |y|^2)
    d(x, y)  = 2 arctan(sqrt(c) |-x (+) y|) / sqrt(c)

For c < 0 use tanh, artanh and sqrt(-c); for c = 0, exp0(v) = v and d(x, y) = 2 |x - y|. The model also keeps points
just inside the ball's edge and away from a sphere's antipode, so it differs from these formulas there.
"""


def batch_size(candidates: int, request: Request) -> int:
    """How many queries to answer at a time, so that neither the scores nor the answers grow large."""
    return max(1, min(_SCORES_AT_ONCE // candidates, _ROWS_AT_ONCE // min(request.top, candidates)))


def barred(request: Request, ids: pa.Array) -> tuple[np.ndarray, list[str]]:
    """The codes that the allow and deny lists rule out, and notes on listed ids that the model does not know."""
    out, notes = np.full(len(ids), request.allow is not None), []
    for name, listed, bar in (("allow", request.allow or (), False), ("deny", request.deny, True)):
        codes = look_up(pa.array(listed, pa.string()), ids)
        out[codes[codes >= 0]] = bar
        if unknown := int((codes < 0).sum()):
            example = listed[int(codes.argmin())]
            notes.append(f"The {name} list has {counted(unknown, 'unknown id')}, such as {example[:60]!r}.")
    if out.all():
        raise UserError("The allow and deny lists leave nothing to predict; check their ids against the training data.")
    return np.flatnonzero(out), notes


def needs_a_jury(option: str) -> UserError:
    return UserError(
        f"{option} needs a jury, and this run holds a single model; make a jury of it: geoswift combine RUN --out NEW."
    )


class Picking:
    """Answers that are the best-scored ids of one vocabulary."""

    def __init__(self, saved: SavedModel, settings: Any, schema: Schema, vocabulary: str) -> None:
        self._data, self._settings, self._earlier = Coded.of_model(saved, schema), settings, stages(saved.arrays)[:-1]
        self.candidates = self._data.ids[vocabulary]
        self._latest: tuple[Request, np.ndarray] | None = None
        self._named: tuple[pa.Table, dict[str, pa.Array], dict[str, pa.Array]] | None = None

    def _names(self, table: pa.Table) -> tuple[dict[str, pa.Array], dict[str, pa.Array]]:
        """By vocabulary: each id's name or null, and its name or itself. Looked up once, not for each batch."""
        if self._named is None or self._named[0] is not table:
            given = table.filter(pc.not_equal(table["name"], "")).combine_chunks()
            places = {key: pc.index_in(ids, given["id"]) for key, ids in self._data.ids.items()}
            names = {key: given["name"].take(own).combine_chunks() for key, own in places.items()}
            if all(own.null_count == len(own) for own in names.values()):
                raise UserError("--names holds none of the model's ids; give a table of id and name, in that order.")
            self._named = table, names, {key: pc.coalesce(names[key], ids) for key, ids in self._data.ids.items()}
        return self._named[1:]

    def _words(self, request: Request) -> Mapping[str, pa.Array]:
        """What a reason calls each id."""
        return self._data.ids if request.names is None else self._names(request.names)[1]

    def _labelled(self, codes: np.ndarray, request: Request) -> dict[str, pa.Array]:
        """Rows of codes as the user's ids, each column `x` followed by `x_name` if the request has names."""
        columns = {}
        for own, (column, vocabulary) in zip(codes.T, self._data.schema.items(), strict=True):
            columns[column] = self._data.ids[vocabulary].take(own)
            if request.names is not None:
                columns[f"{column}_name"] = self._names(request.names)[0][vocabulary].take(own)
        return columns

    def _hide_barred(self, scores: np.ndarray, request: Request) -> None:
        """Looking the request's lists up for every batch would take longer than scoring it."""
        if request.allow is not None or request.deny:
            if self._latest is None or self._latest[0] is not request:
                self._latest = request, barred(request, self.candidates)[0]
            scores[:, self._latest[1]] = -np.inf

    def _before(self, split: str) -> Self:
        """These answers; or, if a refit took in the split, those of the weights that had not seen it."""
        if self._data.refits < SPLITS.index(split):
            return self
        kind: Any = type(self)
        return kind(stacked(self._earlier[: SPLITS.index(split)], self._data), self._settings)

    def _held_out(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        """The split's rows, and those of the splits before it."""
        if not len(self._data.splits[split]):
            raise UserError(f"This run's {split} split is empty; train on more data, or give a {split} file.")
        return self._data.splits[split], self._data.joined(SPLITS[: SPLITS.index(split)])


def breakdown(
    groups: np.ndarray, names: Sequence[str] | Mapping[int, str], figures: Callable[[np.ndarray], Mapping[str, float]]
) -> Breakdown:
    """A row for each group that occurs, with the `figures` of its members' places."""
    order = np.argsort(groups, kind="stable")
    present, starts = np.unique(groups[order], return_index=True)
    return [
        {"group": names[group], "count": len(members), **figures(members)}
        for group, members in zip(present, np.split(order, starts[1:]), strict=True)
    ]


def by_frequency(seen: np.ndarray, figures: Callable[[np.ndarray], Mapping[str, float]]) -> Breakdown:
    return breakdown(np.digitize(seen, _FREQUENCY_EDGES) - 1, _FREQUENCY_NAMES, figures)


def vectors(rows: np.ndarray) -> pa.Array:
    """A matrix as a column of lists."""
    return pa.LargeListArray.from_arrays(np.arange(len(rows) + 1) * rows.shape[1], rows.ravel())


def spaces_table(pool: Pool) -> pa.Table:
    return pa.table(
        {
            "space": range(len(pool)),
            "kind": pool.kinds,
            "start": [columns.start for columns in pool.columns],
            "stop": [columns.stop for columns in pool.columns],
        }
    )
