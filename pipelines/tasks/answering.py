"""What the tasks' answers share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geoselect import InputError, Pool
from pipelines.base.errors import UserError
from pipelines.data.reading import ReadSettings
from pipelines.tasks.contract import Request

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


def named(ids: pa.Array, names: pa.Table) -> pa.Array:
    """Each id's name, or null."""
    given = names.filter(pc.not_equal(names["name"], "")).combine_chunks()
    return given["name"].take(pc.index_in(ids, given["id"])).combine_chunks()


def require_names(*found: pa.Array) -> None:
    if all(own.null_count == len(own) for own in found):
        raise UserError("--names holds none of the model's ids; give a table of id and name, in that order.")


def side_reading(request: Request) -> ReadSettings:
    """A list or a table of names shares the queries' encoding."""
    return Request(reading={key: request.reading[key] for key in request.reading.keys() & {"encoding"}}).settings(
        ReadSettings
    )


def batch_size(candidates: int, request: Request) -> int:
    """How many queries to answer at a time, so that neither the scores nor the answers grow large."""
    return max(1, min(_SCORES_AT_ONCE // candidates, _ROWS_AT_ONCE // min(request.top, candidates)))


@contextmanager
def refusals() -> Iterator[None]:
    """What a model says that it cannot do is the user's to mend."""
    try:
        yield
    except InputError as error:
        raise UserError(f"{str(error).replace(': ', '; ', 1)}.") from None


def needs_a_jury(option: str) -> UserError:
    return UserError(
        f"{option} needs a jury, and this run holds a single model; make a jury of it: geoswift combine RUN --out NEW."
    )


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
