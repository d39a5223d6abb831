"""What it costs to move mass between the indices of one mode.

Every builder takes `dense` and `neighbours`. A dense cost holds every pair; otherwise mass moves only between an index
and its `neighbours` nearest, itself included. `dense=None` chooses by the mode's size.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from swift.errors import SwiftError
from swift.memory import machine_memory
from swift.options import require_positive

LARGEST_AUTOMATIC_DENSE = 2048
NEIGHBOURS = 16
LARGEST_EXPONENT = {"float32": 70.0, "float64": 650.0}
"""The largest `rho * cost` at which the scalings keep their precision. Beyond it they are wrong without a sign."""

_BYTES_PER_PAIR = 32
"""The cost, its kernel, and the temporaries that make them."""


@dataclass(frozen=True)
class Cost:
    """One mode's cost, listed by the data's index. Make one with the `*_cost` functions."""

    values: np.ndarray
    """`values[j, k]` moves a unit from the reconstruction's index `neighbours[j, k]` to the data's index j."""
    neighbours: np.ndarray | None = None
    """None for a dense cost, whose row j lists every index in order. Spare places hold j at an infinite cost."""

    @property
    def size(self) -> int:
        return len(self.values)

    def matrix(self) -> np.ndarray:
        """The paper's `C`: rows belong to the reconstruction, columns to the data. Unlisted pairs are infinite."""
        if self.neighbours is None:
            return self.values.T.astype(np.float64)
        require_memory(self.size)
        full = np.full((self.size, self.size), np.inf)
        np.minimum.at(full, (self.neighbours, np.arange(self.size)[:, None]), self.values)
        return full

    def kernel(self, rho: float, precision: str) -> np.ndarray:
        """`K = exp(-rho C - 1)`, laid out like `values`."""
        require_range(rho, float(self.values.max(where=np.isfinite(self.values), initial=0)), precision)
        kernel = np.multiply(self.values, -rho, dtype=precision)
        kernel -= 1
        return np.exp(kernel, out=kernel)


def require_range(rho: float, largest_cost: float, precision: str) -> None:
    if rho * largest_cost > LARGEST_EXPONENT[precision]:
        wider = precision == "float32" and rho * largest_cost <= LARGEST_EXPONENT["float64"]
        raise SwiftError(
            f"rho {rho:g} times the largest cost {largest_cost:g} is beyond the {LARGEST_EXPONENT[precision]:g} that "
            f"{precision} holds: lower rho to {LARGEST_EXPONENT[precision] / largest_cost:.4g} or less"
            + (", or set precision to float64" if wider else "")
        )


def require_memory(size: int) -> None:
    needed, memory = _BYTES_PER_PAIR * size**2, machine_memory()
    if needed > memory / 2:
        raise SwiftError(
            f"a dense cost between {size:,} indices needs {needed / 1e9:,.1f} GB, over half of this machine's "
            f"{memory / 1e9:.1f} GB: set dense to false, which keeps each index's nearest neighbours"
        )


def is_dense(size: int, dense: bool | None, neighbours: int) -> bool:
    if neighbours < 1:
        raise SwiftError(f"neighbours is {neighbours}: it must be 1 or more")
    if dense:
        require_memory(size)
    return size <= LARGEST_AUTOMATIC_DENSE if dense is None else dense


def pair_count(size: int, dense: bool | None = None, neighbours: int = NEIGHBOURS) -> int:
    """The entries that a builder's cost will have."""
    return size * (size if is_dense(size, dense, neighbours) else min(size, neighbours))


def nearest(values: np.ndarray, candidates: np.ndarray, count: int) -> Cost:
    """Each index itself and its cheapest other candidates. `values[j, k]` is the cost of `candidates[j, k]`."""
    itself = np.arange(len(values))[:, None]
    order = np.argsort(np.where(candidates == itself, -1, values), axis=1, kind="stable")[:, :count]
    kept, listed = np.take_along_axis(values, order, 1), np.take_along_axis(candidates, order, 1)
    return Cost(kept, np.where(np.isfinite(kept), listed, itself).astype(np.int32))


def matrix_cost(matrix: ArrayLike, *, dense: bool | None = None, neighbours: int = NEIGHBOURS) -> Cost:
    """`matrix[i, j]` moves a unit from the reconstruction's index i to the data's index j. It may be asymmetric."""
    full = np.asarray(matrix, dtype=np.float64)
    if full.ndim != 2 or full.shape[0] != full.shape[1]:
        raise SwiftError(f"a cost of shape {full.shape} is not square: give one row and one column for each index")
    if not (np.isfinite(full) & (full >= 0)).all():
        raise SwiftError("a cost holds a negative, infinite or NaN entry: costs must be finite and not negative")
    if is_dense(len(full), dense, neighbours):
        return Cost(np.ascontiguousarray(full.T))
    return nearest(full.T, np.broadcast_to(np.arange(len(full)), full.shape), neighbours)


def embedding_cost(vectors: ArrayLike, *, dense: bool | None = None, neighbours: int = NEIGHBOURS) -> Cost:
    """The cosine distance, from 0 to 2, between the rows of `vectors`. A zero row is at 1 from all others."""
    points = np.asarray(vectors, dtype=np.float64)
    if points.ndim != 2 or not np.isfinite(points).all():
        raise SwiftError("embeddings must be a matrix of finite numbers with one row for each index")
    norms = np.linalg.norm(points, axis=1, keepdims=True)
    points = points / np.where(norms > 0, norms, 1)
    size = len(points)

    def rows(first: int, last: int) -> np.ndarray:
        block = np.clip(1 - points[first:last] @ points.T, 0, 2)
        np.fill_diagonal(block[:, first:], 0)
        return block

    if is_dense(size, dense, neighbours):
        return Cost(rows(0, size))
    count, step = min(neighbours, size), max(1, 2**22 // size)
    values, candidates = np.empty((size, count)), np.empty((size, count), dtype=np.int32)
    for first in range(0, size, step):
        block = rows(first, first + step)
        np.fill_diagonal(block[:, first:], -1)  # An index must make its own list, even among many equal rows.
        candidates[first : first + step] = chosen = np.argpartition(block, count - 1, axis=1)[:, :count]
        values[first : first + step] = np.take_along_axis(block, chosen, 1).clip(0)
    return nearest(values, candidates, count)


def _along_order(
    order: np.ndarray,
    distance: Callable[[np.ndarray, np.ndarray], np.ndarray],
    dense: bool | None,
    neighbours: int,
) -> Cost:
    """A cost whose nearest indices lie close together in `order`, taken as a ring."""
    size = len(order)
    everything = np.arange(size)
    if is_dense(size, dense, neighbours):
        return Cost(distance(everything[:, None], everything[None, :]))
    width = min(size, 2 * neighbours - 1)
    candidates = order[(np.argsort(order)[:, None] + np.arange(width) - width // 2) % size]
    return nearest(distance(everything[:, None], candidates), candidates, neighbours)


def _positions(positions: ArrayLike) -> np.ndarray:
    places = np.asarray(positions, dtype=np.float64)
    if places.ndim != 1 or not len(places) or not np.isfinite(places).all():
        raise SwiftError("positions must be a list of finite numbers, one for each index")
    return places


def line_cost(
    positions: ArrayLike, *, reach: float | None = None, dense: bool | None = None, neighbours: int = NEIGHBOURS
) -> Cost:
    """`min(|a - b| / reach, 1)` between positions on a line. `reach` is by default the line's whole length."""
    places = _positions(positions)
    unit = (float(np.ptp(places)) or 1.0) if reach is None else reach
    require_positive("reach", unit)

    def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.minimum(np.abs(places[a] - places[b]) / unit, 1)

    return _along_order(np.argsort(places, kind="stable"), distance, dense, neighbours)


def cycle_cost(positions: ArrayLike, *, period: float, dense: bool | None = None, neighbours: int = NEIGHBOURS) -> Cost:
    """The shorter way round a cycle, such as the 24 hours, as a share of half the `period`."""
    require_positive("period", period)
    places = _positions(positions) % period

    def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        gap = np.abs(places[a] - places[b])
        return np.minimum(gap, period - gap) / (period / 2)

    return _along_order(np.argsort(places, kind="stable"), distance, dense, neighbours)


def hierarchy_cost(
    codes: Sequence[str], *, separator: str | None = None, dense: bool | None = None, neighbours: int = NEIGHBOURS
) -> Cost:
    """1 less the levels that two codes share from the start, as a share of the deepest code's; 0 for equal codes.

    A level is a character other than a dot, as in ICD codes, or else a part between `separator`s.
    """
    paths = [tuple(code.split(separator) if separator else code.replace(".", "")) for code in codes]
    depth = max(map(len, paths), default=0) or 1
    # Equal codes get equal names at every level, and a code that has ended differs from its own descendants.
    names: dict[tuple[str, ...], int] = {}
    levels = [np.array([names.setdefault(path[: level + 1], len(names)) for path in paths]) for level in range(depth)]

    def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.asarray(sum(level[a] != level[b] for level in levels)) / depth

    return _along_order(np.array(sorted(range(len(paths)), key=paths.__getitem__)), distance, dense, neighbours)
