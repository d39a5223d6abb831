"""The SWIFT paper's table on BBC News: the accuracy of a classifier on the article factor, for every model."""

from __future__ import annotations

import numpy as np

from pipelines.base import progress
from pipelines.base.errors import UserError
from pipelines.data.datasets import find_data
from pipelines.reproduce.study import publish
from pipelines.reproduce.swift_folds import FLAT, NAMES, Experiment, Fold, Folds, cells, orders
from pipelines.tasks.tensor.classes import code_classes
from pipelines.tasks.tensor.corpus import Corpus
from pipelines.tasks.tensor.settings import TensorData
from pipelines.tasks.tensor.sources import read_corpus
from swift import SparseTensor

RANKS = (5, 10, 20, 30, 40)
PER_CLASS, WORDS, FOLDS, DRAWS = 80, 100, 5, 3
PUBLISHED = {
    "swift": (0.759, 0.781, 0.803, 0.815, 0.818),
    "cp-apr": (0.675, 0.768, 0.753, 0.743, 0.746),
    "cp-binary": (0.746, 0.743, 0.737, 0.756, 0.743),
    "cp-continuous": (0.403, 0.481, 0.528, 0.559, 0.543),
    "cp-als": (0.521, 0.571, 0.675, 0.671, 0.671),
    "cp-nmu": (0.484, 0.493, 0.581, 0.600, 0.650),
    "supervised-cp": (0.506, 0.625, 0.631, 0.665, 0.662),
    "similarity-cp": (0.518, 0.648, 0.638, 0.662, 0.673),
}
"""Afshar et al., AAAI 2021."""


def draws(classes: np.ndarray, tuning: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Draws for tuning, and the reported draws, which share no article with them or with each other."""
    random, reserved = np.random.default_rng(0), DRAWS * PER_CLASS
    pools = [random.permutation(np.flatnonzero(classes == label)) for label in range(classes.max() + 1)]
    if min(map(len, pools)) < reserved + PER_CLASS:
        raise UserError(f"The protocol needs {reserved + PER_CLASS} articles of each class; give the whole BBC set.")
    reported = [[pool[first : first + PER_CLASS] for pool in pools] for first in range(0, reserved, PER_CLASS)]
    randoms = [np.random.default_rng([1, draw]) for draw in range(tuning)]
    others = [[random.choice(pool[reserved:], PER_CLASS, replace=False) for pool in pools] for random in randoms]
    return [np.sort(np.concatenate(draw)) for draw in others], [np.sort(np.concatenate(draw)) for draw in reported]


def fold_of(tensor: SparseTensor, trained: int, classes: np.ndarray) -> Fold:
    """Plain logistic regression gets the TF-IDF of the tensor's diagonal: the sentences that hold each word."""
    from sklearn.feature_extraction.text import TfidfTransformer

    diagonal = tensor.indices[:, 1] == tensor.indices[:, 2]
    counts = np.zeros(tensor.shape[:2])
    counts[tensor.indices[diagonal, 0], tensor.indices[diagonal, 1]] = tensor.values[diagonal]
    return Fold(tensor, trained, classes, TfidfTransformer().fit(counts[:trained]).transform(counts).toarray())


def _folds(corpus: Corpus, classes: np.ndarray, drawn: list[np.ndarray]) -> list[Fold]:
    folds = []
    for seed, articles in enumerate(drawn):
        for training, order in orders(articles, classes, FOLDS, seed):
            tensor = corpus.content.tensor([order, *corpus.content.vocabulary(training, WORDS)])
            folds.append(fold_of(tensor, len(training), classes[order]))
    return folds


def bbc_folds(tuning_draws: int) -> tuple[list[Fold], list[Fold]]:
    """The folds for tuning and the reported folds, from the raw articles."""
    progress.say("Reading the articles")
    corpus = read_corpus(find_data("bbc"), TensorData(source="documents"))
    if corpus.classes is None:
        raise UserError("The BBC articles must lie in a folder for each class; give the publisher's archive.")
    classes, _ = code_classes(corpus.classes, None)
    tuning, reported = draws(classes, tuning_draws)
    return _folds(corpus, classes, tuning), _folds(corpus, classes, reported)


def run(out: str, *, gpu: bool) -> None:
    tuning, reported = bbc_folds(tuning_draws=2)
    experiments = [Experiment("bbc", tuning, reported, rank) for rank in RANKS]
    scores, table = Folds(out, experiments, [*NAMES, FLAT], "accuracy", gpu).rows(), []
    for model, name in {**NAMES, FLAT: "Logistic regression on TF-IDF"}.items():
        table.append({"model": name, "source": "measured", **cells(scores, model, "accuracy")})
        if model in PUBLISHED:
            figures = {f"R={rank}": value for rank, value in zip(RANKS, PUBLISHED[model], strict=True)}
            table.append({"model": name, "source": "paper", **figures})
    caption = (
        f"BBC News, 400 articles x {WORDS} x {WORDS} words: accuracy, mean and deviation over {FOLDS} folds of "
        f"{DRAWS} draws. Each model's settings were chosen from 12 candidates on other articles."
    )
    publish(out, table, caption=caption)
