"""The SWIFT paper's health-record experiment, on the public eICU demo: finding the patients with heart failure."""

from __future__ import annotations

import numpy as np

from pipelines.base import progress
from pipelines.data.datasets import find_data
from pipelines.reproduce.study import publish
from pipelines.reproduce.swift_folds import FLAT, NAMES, RAW, WITH_COUNTS, Experiment, Fold, Folds, cells, orders
from pipelines.tasks.tensor.classes import code_classes
from pipelines.tasks.tensor.corpus import Baskets, margins
from pipelines.tasks.tensor.settings import TensorData
from pipelines.tasks.tensor.sources import read_corpus

RANKS = (5, 10, 20)
CODES, FOLDS, INNER_FOLDS = 100, 5, 3


def _folds(stays: Baskets, classes: np.ndarray, patients: np.ndarray, count: int) -> list[tuple[Fold, np.ndarray]]:
    """Each fold of these patients, and those that it trains on."""
    folds = []
    for training, order in orders(patients, classes, count, seed=0):
        kept = stays.vocabulary(training, CODES)
        counts = np.log1p(margins(stays, [order, *kept]))
        folds.append((Fold(stays.tensor([order, *kept]), len(training), classes[order], counts), training))
    return folds


def run(out: str, *, gpu: bool) -> None:
    progress.say("Reading the patient, diagnosis and medication tables")
    corpus = read_corpus(find_data("eicu-demo"), TensorData(source="events"))
    assert corpus.classes is not None
    assert isinstance(corpus.content, Baskets)
    classes, _ = code_classes(corpus.classes, "outcome")
    outer = _folds(corpus.content, classes, np.arange(len(classes)), FOLDS)
    # There are no other patients to tune on, so each outer fold tunes within its own training patients.
    experiments = []
    for number, (fold, training) in enumerate(outer):
        inner = [inner for inner, _ in _folds(corpus.content, classes, training, INNER_FOLDS)]
        experiments += [Experiment(f"outer fold {number}", inner, [fold], rank) for rank in RANKS]
    scores = Folds(out, experiments, [*NAMES, WITH_COUNTS, FLAT, RAW], "pr_auc", gpu).rows()
    rates = [float(fold.classes[fold.trained :].mean()) for fold, _ in outer]
    scores += [{"model": "", "rank": rank, "pr_auc": rate} for rank in RANKS for rate in rates]
    names = {
        **NAMES,
        WITH_COUNTS: "SWIFT with counts",
        FLAT: "Logistic regression on log counts",
        RAW: "Logistic regression on counts",
        "": "Base rate",
    }
    table = [{"model": name, **cells(scores, model, "pr_auc")} for model, name in names.items()]
    caption = (
        f"eICU demo, {len(classes):,} patients ({classes.sum()} with heart failure) x {CODES} diagnoses x {CODES} "
        f"medications: PR-AUC, mean and deviation over {FOLDS} folds. Each model's settings were chosen from 12 "
        f"candidates by {INNER_FOLDS} folds within each training set."
    )
    publish(out, table, caption=caption)
