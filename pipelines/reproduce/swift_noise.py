"""Accuracy on BBC News as zero cells are filled with noise."""

from __future__ import annotations

import math

import numpy as np

from pipelines.reproduce.study import publish
from pipelines.reproduce.swift_bbc import DRAWS, FOLDS, bbc_folds, fold_of
from pipelines.reproduce.swift_folds import BINARISED, FLAT, NAMES, Experiment, Fold, Folds, cells
from swift import SparseTensor

RANK = 10
SHARES = (0.0, 0.1, 0.2, 0.3)


def with_noise(tensor: SparseTensor, share: float, seed: int) -> SparseTensor:
    """`share * nnz` zero cells, drawn uniformly, set to a uniform integer from 1 to the tensor's largest value."""
    random, count = np.random.default_rng(seed), round(share * tensor.nnz)
    drawn = random.choice(math.prod(tensor.shape), count + tensor.nnz, replace=False)
    zeros = drawn[~np.isin(drawn, np.ravel_multi_index(tuple(tensor.indices.T), tensor.shape))][:count]
    indices = np.concatenate([tensor.indices, np.stack(np.unravel_index(zeros, tensor.shape), axis=1)])
    noise = random.integers(1, int(tensor.values.max()), count, endpoint=True)
    return SparseTensor(indices, np.concatenate([tensor.values, noise]), tensor.shape)


def _noisy(folds: list[Fold], share: float) -> list[Fold]:
    return [
        fold_of(with_noise(fold.tensor, share, seed), fold.trained, fold.classes) for seed, fold in enumerate(folds)
    ]


def run(out: str, *, gpu: bool) -> None:
    tuning, reported = bbc_folds(tuning_draws=1)
    names = {**NAMES, BINARISED: "CP-APR on the binarised tensor", FLAT: "Logistic regression on the diagonal"}
    experiments = [
        Experiment(f"{share:.0%} noise", _noisy(tuning, share), _noisy(reported, share), RANK) for share in SHARES
    ]
    scores = Folds(out, experiments, list(names), "accuracy", gpu).rows()
    table = [{"model": name, **cells(scores, model, "accuracy", "{study}")} for model, name in names.items()]
    caption = (
        f"BBC News with noise in training and held-out articles alike, R = {RANK}: accuracy, mean and deviation over "
        f"{FOLDS} folds of {DRAWS} draws. Settings were chosen at each level from 12 candidates on other articles."
    )
    publish(out, table, caption=caption)
