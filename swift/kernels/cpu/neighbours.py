"""Setting up transport among neighbours, for any device: their lists, and the islands that those make."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from swift.costs import Cost
from swift.kernels.cpu.compiling import compiled, helper
from swift.tensors import Columns, run_starts


@compiled
def keep_nearest(
    starts: np.ndarray, others: np.ndarray, cosines: np.ndarray, first: int, listed: np.ndarray, values: np.ndarray
) -> None:
    """Insert each row's candidates into its list, which is sorted by cost and then by index after its first place."""
    for row in range(first, first + len(starts) - 1):
        for j in range(starts[row - first], starts[row - first + 1]):
            other, cost = others[j], np.float32(max(1 - cosines[j], 0))
            if other == row:
                continue
            place = listed.shape[1]
            while place > 1 and (cost, other) < (values[row, place - 1], listed[row, place - 1]):
                place -= 1
                if place + 1 < listed.shape[1]:
                    values[row, place + 1], listed[row, place + 1] = values[row, place], listed[row, place]
                values[row, place], listed[row, place] = cost, other


def split_islands(columns: Columns, cost: Cost) -> Columns:
    """Split each column into the groups of nonzeros that share no neighbour.

    Each is a transport problem of its own. Apart, each gets its own mass correction, which solves a lone nonzero in
    one sweep, and scalings of unrelated sizes never have to fit into one float's range.
    """
    assert cost.neighbours is not None
    roots = np.arange(len(columns.rows))
    _join(columns.starts, columns.rows, cost.neighbours, roots, np.full(cost.size, -1))
    order = np.argsort(roots, kind="stable")
    starts = run_starts(roots[order, None])
    anchors = columns.anchors[columns.owners()[order[starts[:-1]]]]
    return replace(columns, anchors=anchors, starts=starts, rows=columns.rows[order], values=columns.values[order])


@compiled
def _join(
    starts: np.ndarray, rows: np.ndarray, neighbours: np.ndarray, parents: np.ndarray, claims: np.ndarray
) -> None:
    """Point each nonzero to the first in its column with which it competes for mass, directly or through others."""
    for c in range(len(starts) - 1):
        if starts[c + 1] - starts[c] == 1:
            continue
        for j in range(starts[c], starts[c + 1]):
            for k in range(neighbours.shape[1]):
                row = neighbours[rows[j], k]
                if claims[row] >= starts[c]:
                    a, b = _root(parents, j), _root(parents, claims[row])
                    parents[a if a > b else b] = b if a > b else a
                claims[row] = j
    for j in range(len(rows)):
        parents[j] = parents[parents[j]]


@helper
def _root(parents: np.ndarray, j: int) -> int:
    while parents[j] != j:
        parents[j] = parents[parents[j]]
        j = parents[j]
    return j
