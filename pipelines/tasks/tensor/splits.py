"""What is fitted and what is held out: folds of samples where there are classes, and otherwise cells."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from pipelines.base.errors import UserError
from pipelines.tasks.tensor.cells import Cells
from pipelines.tasks.tensor.classes import code_classes, stratify
from pipelines.tasks.tensor.corpus import Corpus
from pipelines.tasks.tensor.gaps import Measured, held_like_gaps
from pipelines.tasks.tensor.settings import TensorData
from swift import SparseTensor
from swift.holding import draw_zeros, zeros_at

FEWEST_HELD = 10
MOST_HELD = 200_000
"""Every worker and the saved model keep the held-out cells, and more would not sharpen the measure."""
_CELLS_SHARE = 0.1
_LOTS = 1 << 22
"""Drawn at a time."""


@dataclass(frozen=True)
class View:
    """One fit's part of the data."""

    kept: Sequence[np.ndarray]
    """For each mode, the corpus's index behind each of this fit's."""
    trained: int
    """The first so many samples are fitted. The others are only projected."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.kept))


@dataclass(frozen=True)
class Splits:
    views: Sequence[View]
    """The folds, if any, and then the fit that is kept."""
    classes: np.ndarray | None = None
    """Each sample's class, or -1."""
    class_names: Sequence[str] = ()
    held: Mapping[str, SparseTensor] = field(default_factory=dict)
    """Without classes: the `valid` and `test` cells, unless nothing is held out."""
    measured: Mapping[str, Measured] = field(default_factory=dict)
    """The same with their zeros, where the error is measured."""


def split(corpus: Corpus, settings: TensorData, *, by_error: bool = False) -> tuple[Splits, list[Cells]]:
    """The splits, and each view's tensor."""
    found = _like_gaps(corpus, settings) if by_error and settings.holdout != 0 else None
    splits, tensors = found or (_by_cells if corpus.classes is None else _by_samples)(corpus, settings)
    for view, tensor in zip(splits.views, tensors, strict=True):
        content = corpus.content
        used = content.stats.used[0][view.kept[0]] if isinstance(content, Cells) else tensor.stats.used[0]
        if not used[: view.trained].any():
            raise UserError("No nonzero is left to train on; check the values, or give more data.")
    return splits, tensors


def _by_samples(corpus: Corpus, settings: TensorData) -> tuple[Splits, list[Cells]]:
    assert corpus.classes is not None
    classes, names = code_classes(corpus.classes, settings.positive or corpus.positive)
    labelled, unlabelled = np.flatnonzero(classes >= 0), np.flatnonzero(classes < 0)
    sizes = np.bincount(classes[labelled])
    if sizes.min() <= settings.folds:
        raise UserError(
            f"Class {names[sizes.argmin()]!r} has {sizes.min()} samples, too few for {settings.folds} folds and a "
            "test; lower folds, merge rare classes, or set labels=none."
        )

    def parts(samples: np.ndarray, count: int) -> np.ndarray:
        groups = None if corpus.groups is None else corpus.groups.take(samples)
        return stratify(classes[samples], groups, count, settings.split_seed)

    def view(training: np.ndarray, held: np.ndarray) -> View:
        if len(np.unique(classes[training])) < len(names):
            raise UserError("A fold lacks a whole class, whose samples lie in too few groups; merge rare classes.")
        if len(names) == 2 and len(held) and not (classes[held] == 1).any():
            raise UserError(
                f"A fold or the test split has no sample of class {names[1]!r}, so it has no PR-AUC; "
                "lower folds, or give more such samples or groups."
            )
        training = np.sort(np.concatenate([training, unlabelled]))
        vocabulary = corpus.content.vocabulary(training, settings.vocabulary)
        if not all(map(len, vocabulary)):
            raise UserError("A fold's samples have no nonzeros; check the values, or give more data.")
        return View([np.concatenate([training, held]), *vocabulary], len(training))

    share = 0.2 if settings.holdout is None else settings.holdout
    tested = np.zeros(len(labelled), dtype=bool)
    if share:
        ratio = Fraction(share).limit_denominator(max(20, round(1 / share)))
        tested = parts(labelled, ratio.denominator) < ratio.numerator
    rest = labelled[~tested]
    folds = parts(rest, settings.folds)
    views = [view(rest[folds != fold], rest[folds == fold]) for fold in np.unique(folds)]
    views.append(view(rest, labelled[tested]))
    content = corpus.content
    cut = content.cut if isinstance(content, Cells) else lambda kept: Cells.of(content.tensor(kept))
    return Splits(views, classes, names), [cut(view.kept) for view in views]


def _like_gaps(corpus: Corpus, settings: TensorData) -> tuple[Splits, list[Cells]] | None:
    cells, random = corpus.content, np.random.default_rng(settings.split_seed)
    assert isinstance(cells, Cells)
    if not (measured := held_like_gaps(cells, settings.holdout or _CELLS_SHARE, MOST_HELD, random)):
        return None
    at = {name: np.stack(np.unravel_index(own.places, cells.shape), 1) for name, own in measured.items()}
    held = {name: SparseTensor(at[name], own.values, cells.shape) for name, own in measured.items()}
    views = [View([np.arange(size) for size in cells.shape], cells.shape[0])]
    return Splits(views, held=held, measured=measured), [Cells.of(cells.whole.hiding(np.vstack([*at.values()])))]


def _by_cells(corpus: Corpus, settings: TensorData) -> tuple[Splits, list[Cells]]:
    share = _CELLS_SHARE if settings.holdout is None else settings.holdout
    random, samples = np.random.default_rng(settings.split_seed), np.arange(len(corpus.labels[0]))
    if isinstance(corpus.content, Cells):
        cells, eligible = corpus.content, None
        kept = [np.arange(size) for size in cells.shape]
    else:
        # Held-out cells must not choose the vocabulary, so they come from some samples and it comes from the others.
        open_to_holding = random.permutation(len(samples)) < int(min(2 * share, 0.5) * len(samples))
        kept = [samples, *corpus.content.vocabulary(samples[~open_to_holding], settings.vocabulary)]
        if not all(map(len, kept)):
            raise UserError("The samples that choose the vocabulary are empty; give more data, or set holdout=0.")
        cells = Cells.of(corpus.content.tensor(kept))
        eligible = np.flatnonzero(open_to_holding[cells.whole.indices[:, 0]])
    views, nnz = [View(kept, len(samples))], int(cells.stats.nonzeros.sum())
    count = int(min(share * nnz, (nnz if eligible is None else len(eligible)) / 2, MOST_HELD))
    if count < FEWEST_HELD:
        return Splits(views), [cells]
    if eligible is None:
        eligible, lots = _lowest_lots(nnz, count + 1, random)
    else:
        lots = random.random(len(eligible))
    if corpus.source == "documents":  # Cells (i, j, k) and (i, k, j) are equal, so they draw one lot.
        own = cells.whole.indices[eligible]
        lots = lots[np.unique(np.column_stack([own[:, 0], np.sort(own[:, 1:])]), axis=0, return_inverse=True)[1]]
    part = np.searchsorted(np.partition(lots, [count // 2, count])[[count // 2, count]], lots, side="right")
    zeros = draw_zeros(math.prod(cells.shape), nnz + int(cells.stats.missing.sum()), count / nnz, random)
    held, train = _hold_out(cells, eligible[part < 2], part[part < 2], zeros)
    return Splits(views, held=held), [train]


def _lowest_lots(cells: int, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A lot for each of so many cells. The places of the `count` lowest, in order, and those lots."""
    places, lots = np.empty(0, np.int64), np.empty(0)
    for first in range(0, cells, _LOTS):
        more = np.arange(first, min(first + _LOTS, cells))
        places, lots = np.append(places, more), np.append(lots, random.random(len(more)))
        lowest = np.sort(np.argpartition(lots, count - 1)[:count])
        places, lots = places[lowest], lots[lowest]
    return places, lots


def _hold_out(
    cells: Cells, places: np.ndarray, parts: np.ndarray, zeros: np.ndarray | None
) -> tuple[dict[str, SparseTensor], Cells]:
    """The nonzeros at these ascending places, which validate in part 0 and test in part 1; and what is left to fit.

    Given `zeros`, as places among all zeros, those and the held-out cells are missing from it.
    """
    stats, starts = cells.stats, [*cells.starts, math.prod(cells.shape)]
    before, listed = (np.cumsum([0, *own]) for own in (stats.nonzeros, stats.nonzeros + stats.missing))

    def within(number: int) -> np.ndarray:
        return places[(before[number] <= places) & (places < before[number + 1])] - before[number]

    def rest(number: int, piece: SparseTensor) -> SparseTensor:
        (indices, values), out = piece.entries(), within(number)
        if zeros is None:
            return SparseTensor(np.delete(indices, out, axis=0), np.delete(values, out), piece.shape)
        # The piece takes the cells that earlier pieces list for zeros.
        first, end = (starts[each] - listed[each] for each in (number, number + 1))
        own = zeros[(first <= zeros) & (zeros < end)] + listed[number]
        return piece.hiding(np.concatenate([indices[out], zeros_at(piece, own)]))

    found = cells.map(lambda number, piece: (piece.indices[within(number)], piece.values[within(number)]))
    indices, values = map(np.concatenate, zip(*found, strict=True))
    named = enumerate(("valid", "test"))
    return {
        name: SparseTensor(indices[parts == p], values[parts == p], cells.shape) for p, name in named
    }, cells.changed(rest)
