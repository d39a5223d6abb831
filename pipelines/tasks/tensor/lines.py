"""Modes whose labels are places on a line, such as times: finding them, and placing a label that a fit lacks."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from pipelines.tasks.tensor.cells import Cells
from pipelines.tasks.tensor.costs import label_positions
from swift import SparseTensor

_FEWEST_PAIRS, _MOST_PAIRS, _CLOSER = 30, 100_000, 0.5


def keeps_close(train: SparseTensor, samples: int, mode: int, positions: np.ndarray | None) -> bool:
    """Whether two labels of one of the first `samples` lie less than half as far apart as those of two."""
    if positions is None:
        return False
    random, cells = np.random.default_rng(0), train.indices[train.indices[:, 0] < samples]
    one = random.permutation(len(cells))[:_MOST_PAIRS]
    first, stop = (np.searchsorted(cells[:, 0], cells[one, 0], side) for side in ("left", "right"))
    turns = np.argsort(np.argsort(positions))[cells[:, mode]]
    within, between = (
        np.abs(turns[one] - turns[random.integers(*ends)]) for ends in ((first, stop), (0 * one, len(cells)))
    )
    within, between = within[within > 0], between[between > 0]
    return len(within) >= _FEWEST_PAIRS and bool(within.mean() < _CLOSER * between.mean())


def snapped(cells: Cells, mode: int, labels: pa.Array, kept: np.ndarray, date_order: str | None) -> Cells:
    """With each index of the mode moved to the nearest `kept` one, if its labels have places.

    One that lies beyond the ends, by more than the widest step between the kept ones, stays.
    """
    if (positions := label_positions(labels, date_order)) is None:
        return cells
    kept = kept[np.argsort(positions[kept], kind="stable")]
    nearest = kept[np.searchsorted((positions[kept[1:]] + positions[kept[:-1]]) / 2, positions)]
    far = np.abs(positions[nearest] - positions) > np.diff(positions[kept]).max(initial=0)
    nearest[kept], nearest[far] = kept, np.flatnonzero(far)
    indices, values = cells.whole.entries()
    indices = indices.copy()
    indices[:, mode] = nearest[indices[:, mode]]
    # A gap that moved would hide a known cell.
    stays = ~np.isnan(values) | (indices == cells.whole.entries()[0]).all(1)
    shape = [*cells.shape[:mode], len(labels), *cells.shape[mode + 1 :]]
    return Cells.of(SparseTensor(indices[stays], values[stays], shape))
