"""Tensors that are dense or have gaps: which they are, their dates in even steps, and their held-out cells."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipelines.base.errors import UserError
from pipelines.base.progress import counted
from pipelines.tasks.tensor.cells import Cells
from pipelines.tasks.tensor.corpus import Corpus
from pipelines.tasks.tensor.costs import date_order_of, label_dates
from pipelines.tasks.tensor.settings import TensorData
from swift import SparseTensor
from swift.completion.filling import FEWEST_KNOWN, MOST_CELLS, baseline, dense
from swift.completion.gaps import hidden_like

DENSE, PLENTIFUL = 1 / 3, 0.1
"""Shares of the known cells that are not 0."""


class Measured(NamedTuple):
    """Held-out cells, zeros among them."""

    places: np.ndarray
    """Among all cells in sorted order."""
    values: np.ndarray
    means: np.ndarray
    """What group means make of them."""


def fullness(cells: Cells) -> float:
    return cells.stats.nonzeros.sum() / max(1, math.prod(cells.shape) - int(cells.stats.missing.sum()))


def is_measured_by_error(corpus: Corpus, settings: TensorData) -> bool:
    cells = corpus.content
    if settings.measure != "auc" and isinstance(cells, Cells) and corpus.classes is None:
        size, missing = math.prod(cells.shape), int(cells.stats.missing.sum())
        if size <= MOST_CELLS and size - missing >= 2 * FEWEST_KNOWN:
            return settings.measure == "error" or missing > 0 or fullness(cells) >= DENSE
    if settings.measure == "error":
        raise UserError(
            f"measure=error needs a table or an array without classes, of {2 * FEWEST_KNOWN} to {MOST_CELLS:,} cells; "
            "leave it out."
        )
    return False


def with_even_dates(corpus: Corpus, settings: TensorData) -> Corpus:
    """Dates in their order. Where they lie on a grid, one that no row of a dense table has is missing, and not 0."""
    from pandas import to_datetime
    from pandas.tseries.api import guess_datetime_format

    for mode, labels in enumerate(corpus.labels):
        cells, order = corpus.content, date_order_of(labels, settings)
        assert isinstance(cells, Cells)
        if (seconds := label_dates(labels, order)) is None or not 2 < len(np.unique(seconds)) == len(seconds):
            continue
        step = np.diff(np.sort(seconds)).min()
        places, slice_size = (seconds - seconds.min()) / step, math.prod(cells.shape) // len(labels)
        is_grid = not (places % 1).any() and places.max() < min(3 * len(labels), MOST_CELLS // slice_size)
        places = places.astype(int) if is_grid and fullness(cells) >= DENSE else np.argsort(np.argsort(seconds))
        absent, names = np.setdiff1d(np.arange(places.max()), places), np.empty(places.max() + 1, object)
        latest_day = labels[int(to_datetime(seconds, unit="s").day.argmax())].as_py()
        spelling = guess_datetime_format(latest_day, dayfirst=order == "dmy") or "%Y-%m-%d %H:%M:%S"
        names[absent] = to_datetime(seconds.min() + step * absent, unit="s", utc=True).strftime(spelling)
        names[places] = labels.to_pylist()
        (indices, values), shape = cells.whole.entries(), [*cells.shape[:mode], len(absent), *cells.shape[mode + 1 :]]
        indices, more = indices.copy(), np.argwhere(np.ones(shape, bool))
        indices[:, mode], more[:, mode], shape[mode] = places[indices[:, mode]], absent[more[:, mode]], len(names)
        said = f"{corpus.modes[mode]!r} lacks {counted(len(absent), 'date')} between its first and its last"
        corpus = replace(
            corpus,
            content=Cells.of(SparseTensor(indices, values, shape).hiding(more)),
            labels=[*corpus.labels[:mode], pa.array(names, pa.string()), *corpus.labels[mode + 1 :]],
            notes=[*corpus.notes, *[f"{said}: their cells are missing, and not taken for 0"] * bool(len(absent))],
        )
    return corpus


def held_like_gaps(cells: Cells, share: float, most: int, random: np.random.Generator) -> dict[str, Measured]:
    """The `valid` and `test` cells, in blocks like the gaps. Nothing, if either would hold only zeros."""
    x = dense(cells.whole)
    known = np.isfinite(x)
    blocks = hidden_like(~known, known, min(round(share * np.count_nonzero(known)), most), random)
    places = np.flatnonzero(blocks)
    numbers, owners = np.unique(blocks.flat[places], return_inverse=True)
    is_test = (random.permutation(len(numbers)) % 2 == 1)[owners]
    if not 1 / 4 < is_test.mean() < 3 / 4:  # One block has most of the cells.
        is_test = random.permutation(len(places)) % 2 == 1
    means = baseline(np.where(blocks > 0, np.nan, x))
    parts = {"valid": places[~is_test], "test": places[is_test]}
    held = {name: Measured(own, x.flat[own], means.flat[own]) for name, own in parts.items()}
    return held if all(each.values.any() for each in held.values()) else {}


def measured_arrays(measured: Mapping[str, Measured]) -> dict[str, np.ndarray]:
    return {f"{split}.all_{name}": array for split, own in measured.items() for name, array in own._asdict().items()}


def measured_cells(arrays: Mapping[str, np.ndarray]) -> dict[str, Measured]:
    splits = [split for split in ("valid", "test") if f"{split}.all_places" in arrays]
    return {split: Measured(*(arrays[f"{split}.all_{name}"] for name in Measured._fields)) for split in splits}
