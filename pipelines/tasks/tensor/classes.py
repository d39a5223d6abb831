"""The samples' classes: reading them, splitting by them, and the one classifier that every model shares."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.data.coding import look_up
from pipelines.data.reading import Column
from pipelines.tasks.tensor.corpus import encode

CLASS = Column("label", aliases=("class", "category", "target"), required=False, blank=True)
GROUP = Column("group", required=False)
MOST_CLASSES = 1000


def code_classes(classes: pa.Array, positive: str | None) -> tuple[np.ndarray, list[str]]:
    """Each sample's class from 0, or -1, and the classes' names. Of two, the positive one is the second."""
    codes, distinct = encode(classes.drop_null())
    names, sizes = distinct.to_pylist(), np.bincount(codes)
    if not 2 <= len(names) <= MOST_CLASSES:
        raise UserError(
            f"The samples have {len(names):,} distinct labels, and a classifier needs 2 to {MOST_CLASSES:,}; "
            "set label_column to the classes, or labels=none."
        )
    spellings: dict[str, str] = {}
    for name in names:
        if (other := spellings.setdefault(name.casefold(), name)) != name:
            raise UserError(f"The classes {other!r} and {name!r} differ only in case; spell them alike, or rename one.")
    if positive is not None:
        meant = [name for name in names if name.casefold() == positive.casefold()]
        if len(names) != 2 or not meant:
            raise UserError(f"positive={positive} must be one of exactly two classes; they are {names[:10]}.")
        names.sort(key=meant[0].__eq__)
    elif len(names) == 2 and sizes[0] < sizes[1]:
        names.reverse()
    return look_up(classes, pa.array(names)).astype(np.int32), names


def stratify(classes: np.ndarray, groups: pa.Array | None, parts: int, seed: int) -> np.ndarray:
    """A part for each sample, so that the parts have like shares of each class and no group is divided."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    kind = StratifiedKFold if groups is None else StratifiedGroupKFold
    codes = None if groups is None else pc.dictionary_encode(groups, null_encoding="encode").indices.to_numpy()
    part = np.empty(len(classes), dtype=np.int64)
    try:
        with warnings.catch_warnings(action="ignore"):  # Rare classes are refused, with a cure, by the caller.
            for number, (_, held) in enumerate(
                kind(parts, shuffle=True, random_state=seed).split(classes, classes, codes)
            ):
                part[held] = number
    except ValueError:
        raise UserError(f"Too few samples or groups for {parts} parts; lower folds, or raise holdout.") from None
    return part


def features(weights: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """Square roots, then rows of length 1: what a sample is about, rather than how long it is. Then log(1 + counts)."""
    roots = np.sign(weights) * np.sqrt(np.abs(weights))
    lengths = np.linalg.norm(roots, axis=1, keepdims=True)
    units = roots / np.where(lengths > 0, lengths, 1)
    return units if counts is None else np.hstack([units, np.log1p(counts)])


@dataclass(frozen=True)
class Classifier:
    """L2 logistic regression on standardised inputs, with the standardisation folded into its coefficients."""

    coefficients: np.ndarray
    """(Inputs + 1) x classes. The last row holds the intercepts."""

    @classmethod
    def fit(cls, inputs: np.ndarray, classes: np.ndarray, c: float, *, standardise: bool = True) -> Classifier:
        from sklearn.linear_model import LogisticRegression

        mean, spread = inputs.mean(axis=0), inputs.std(axis=0)
        spread = np.where(standardise & (spread > 1e-8), spread, 1)
        fitted = LogisticRegression(C=c, max_iter=2000).fit((inputs - mean) / spread, classes)
        slopes = fitted.coef_.T / spread[:, None]
        logits = np.vstack([slopes, fitted.intercept_ - mean @ slopes])
        return cls(np.hstack([np.zeros_like(logits), logits]) if logits.shape[1] == 1 else logits)

    @classmethod
    def taught(cls, inputs: np.ndarray, classes: np.ndarray, c: float, rank: int) -> Classifier:
        """By the first of the `features`, as many as there are `classes`, that have one.

        Counts are not standardised, or a rare code would weigh as much as a common one.
        """
        known = np.flatnonzero(classes >= 0)
        return cls.fit(inputs[known], classes[known], c, standardise=inputs.shape[1] == rank)

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        from scipy.special import softmax

        return softmax(inputs @ self.coefficients[:-1] + self.coefficients[-1], axis=1)


def class_metrics(probabilities: np.ndarray, classes: np.ndarray) -> dict[str, float]:
    """Accuracy, and average precision: of the positive class among two, and otherwise the mean over classes."""
    from sklearn.metrics import average_precision_score

    scored = [1] if probabilities.shape[1] == 2 else np.unique(classes).tolist()
    areas = [average_precision_score(classes == k, probabilities[:, k]) for k in scored]
    return {"accuracy": float(np.mean(probabilities.argmax(axis=1) == classes)), "pr_auc": float(np.mean(areas))}
