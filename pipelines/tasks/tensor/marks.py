"""How each held-out sample was classified, or where each held-out cell stands."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.tasks.contract import Marks
from pipelines.tasks.tensor.corpus import distinct_names
from pipelines.tasks.tensor.filling import error_metrics
from pipelines.tasks.tensor.gaps import Measured
from swift import SparseTensor


def cell_marks(held: SparseTensor, won: np.ndarray, modes: Sequence[str], labels: Sequence[pa.Array]) -> Marks:
    """A sample's cells are drawn together."""
    *names, value, auc = distinct_names([*modes, "value", "auc"])
    cells = pa.table([*(own.take(at) for own, at in zip(labels, held.indices.T, strict=True))], names)
    order = pc.sort_indices(cells, [(name, "ascending") for name in names]).to_numpy()
    values, won = held.values[order], won[order]
    samples = np.cumsum(np.diff(held.indices[order, 0], prepend=-1) != 0) - 1
    mass, above = np.bincount(samples, values), np.bincount(samples, values * won)
    return Marks(
        cells.take(order).append_column(value, pa.array(values)),
        {auc: won},
        "samples",
        len(mass),
        lambda drawn: {"auc": float(above @ drawn / (mass @ drawn))},
    )


def error_marks(held: Measured, estimates: np.ndarray, modes: Sequence[str], labels: Sequence[pa.Array]) -> Marks:
    """A sample's cells are drawn together."""
    *names, value, expected, low, high = distinct_names([*modes, "value", "expected", "low", "high"])
    indices = np.unravel_index(held.places, [len(own) for own in labels])
    cells = pa.table([own.take(at) for own, at in zip(labels, indices, strict=True)], names)
    order = pc.sort_indices(cells, [(name, "ascending") for name in names]).to_numpy()
    held, estimates = Measured(*(part[order] for part in held)), estimates[order]
    samples = np.cumsum(np.diff(indices[0][order], prepend=-1) != 0) - 1
    return Marks(
        cells.take(order).append_column(value, pa.array(held.values)),
        dict(zip((expected, low, high), estimates.T.copy(), strict=True)),
        "samples",
        int(samples[-1]) + 1,
        lambda drawn: error_metrics(held, estimates, drawn[samples]),
    )


def class_marks(
    probabilities: np.ndarray, classes: np.ndarray, names: pa.Array, samples: pa.Array | None, folds: np.ndarray | None
) -> Marks:
    """Of the test `samples`, or of the `folds`, whose samples a model keeps without their names."""
    order = np.arange(len(classes)) if samples is None else pc.sort_indices(samples).to_numpy()
    probabilities, classes, parts = probabilities[order], classes[order], 0 * order if folds is None else folds
    own, guesses = probabilities[np.arange(len(classes)), classes], probabilities.argmax(axis=1)
    members = [np.flatnonzero(parts == part) for part in np.unique(parts)]
    scored = [1] if len(names) == 2 else range(len(names))
    areas = [[_area(at, probabilities[at, k], classes == k) for k in scored] for at in members]

    def metrics(drawn: np.ndarray) -> dict[str, float]:
        right = drawn * (guesses == classes)
        return {
            "accuracy": _mean([right[at].sum() / drawn[at].sum() for at in members if drawn[at].any()]),
            "pr_auc": _mean([_mean([area(drawn) for area in fold]) for fold in areas]),
        }

    asked = {"fold": parts + 1} if samples is None else {"sample": samples.take(order)}
    found = {"rank": 1 + (probabilities > own[:, None]).sum(axis=1), "probability": own, "guess": names.take(guesses)}
    return Marks(pa.table(asked | {"class": names.take(classes)}), found, "samples", len(classes), metrics)


def _mean(values: Sequence[float]) -> float:
    """Of those that are defined: a draw may lack a class."""
    defined = [value for value in values if not np.isnan(value)]
    return float(np.mean(defined)) if defined else np.nan


def _area(members: np.ndarray, scores: np.ndarray, positive: np.ndarray) -> Callable[[np.ndarray], float]:
    """The members' average precision, from how often each sample is drawn. They are sorted once for all draws."""
    order = np.argsort(-scores)
    ordered, ends = members[order], np.flatnonzero(np.diff(scores[order], append=-np.inf))

    def area(drawn: np.ndarray) -> float:
        found, taken = np.cumsum(drawn[ordered] * positive[ordered])[ends], np.cumsum(drawn[ordered])[ends]
        return float(np.diff(found, prepend=0) @ (found / taken.clip(1)) / found[-1]) if found[-1] else np.nan

    return area
