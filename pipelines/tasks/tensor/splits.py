"""What is fitted and what is held out: folds of samples where there are classes, and otherwise cells."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from pipelines.base.errors import UserError
from pipelines.tasks.tensor.classes import code_classes, stratify
from pipelines.tasks.tensor.corpus import Cells, Corpus
from pipelines.tasks.tensor.settings import TensorData
from swift import SparseTensor
from swift.holding import zeros_to_hide

FEWEST_HELD = 10
MOST_HELD = 200_000
"""Every worker and the saved model keep the held-out cells, and more would not sharpen the measure."""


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


def split(corpus: Corpus, settings: TensorData) -> tuple[Splits, list[SparseTensor]]:
    """The splits, and each view's tensor."""
    splits, tensors = (_by_cells if corpus.classes is None else _by_samples)(corpus, settings)
    for view, tensor in zip(splits.views, tensors, strict=True):
        if not (tensor.indices[:, 0] < view.trained).any():
            raise UserError("No nonzero is left to train on; check the values, or give more data.")
    return splits, tensors


def _by_samples(corpus: Corpus, settings: TensorData) -> tuple[Splits, list[SparseTensor]]:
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
    return Splits(views, classes, names), [corpus.content.tensor(view.kept) for view in views]


def _by_cells(corpus: Corpus, settings: TensorData) -> tuple[Splits, list[SparseTensor]]:
    share = 0.1 if settings.holdout is None else settings.holdout
    random, samples = np.random.default_rng(settings.split_seed), np.arange(len(corpus.labels[0]))
    if isinstance(corpus.content, Cells):
        tensor, open_to_holding = corpus.content.whole, np.ones(len(samples), dtype=bool)
        kept = [np.arange(size) for size in tensor.shape]
    else:
        # Held-out cells must not choose the vocabulary, so they come from some samples and it comes from the others.
        open_to_holding = random.permutation(len(samples)) < int(min(2 * share, 0.5) * len(samples))
        kept = [samples, *corpus.content.vocabulary(samples[~open_to_holding], settings.vocabulary)]
        if not all(map(len, kept)):
            raise UserError("The samples that choose the vocabulary are empty; give more data, or set holdout=0.")
        tensor = corpus.content.tensor(kept)
    views, eligible = [View(kept, len(samples))], np.flatnonzero(open_to_holding[tensor.indices[:, 0]])
    count = int(min(share * tensor.nnz, len(eligible) / 2, MOST_HELD))
    if count < FEWEST_HELD:
        return Splits(views), [tensor]
    lots = random.random(len(eligible))
    if corpus.source == "documents":  # Cells (i, j, k) and (i, k, j) are equal, so they draw one lot.
        cells = tensor.indices[eligible]
        lots = lots[np.unique(np.column_stack([cells[:, 0], np.sort(cells[:, 1:])]), axis=0, return_inverse=True)[1]]
    part = np.full(tensor.nnz, 2)
    part[eligible] = np.searchsorted(np.partition(lots, [count // 2, count])[[count // 2, count]], lots, side="right")
    valid, test, train = (
        SparseTensor(tensor.indices[part == p], tensor.values[part == p], tensor.shape) for p in range(3)
    )
    zeros = zeros_to_hide(tensor, count / tensor.nnz, random)
    hidden = [] if zeros is None else [valid.indices, test.indices, zeros]
    return Splits(views, held={"valid": valid, "test": test}), [train.hiding(np.concatenate([tensor.missing, *hidden]))]
