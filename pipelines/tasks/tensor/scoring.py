"""The measures of a fit: over folds of samples where there are classes, and otherwise on held-out cells."""

from __future__ import annotations

import numpy as np

from pipelines.tasks.tensor.classes import class_metrics
from swift import Factorisation, SparseTensor

_RIVALS = 50_000


def objective_name(classes: int, by_error: bool) -> str:
    return {0: "skill" if by_error else "auc", 2: "pr_auc"}.get(classes, "accuracy")


def fold_metrics(probabilities: np.ndarray, classes: np.ndarray, folds: np.ndarray) -> dict[str, float]:
    """Each metric's mean over the folds."""
    each = [class_metrics(probabilities[folds == fold], classes[folds == fold]) for fold in np.unique(folds)]
    return {name: float(np.mean([metrics[name] for metrics in each])) for name in each[0]}


def wins(model: Factorisation, held: SparseTensor) -> np.ndarray:
    """For each held-out nonzero, the share of uniformly drawn cells that the model puts below it. Ties count half."""
    random = np.random.default_rng(0)
    rivals = np.sort(model.reconstruct(np.stack([random.integers(size, size=_RIVALS) for size in model.shape], axis=1)))
    values = model.reconstruct(held.indices)
    return (np.searchsorted(rivals, values, "left") + np.searchsorted(rivals, values, "right")) / (2 * _RIVALS)


def cell_metrics(won: np.ndarray, values: np.ndarray) -> dict[str, float]:
    """`auc`: the chance that a unit of held-out mass lies in a cell that the model puts above a random one.

    Only the order of the model's values counts. Their scale changes with rho and lam, and from loss to loss.
    """
    return {"auc": float(np.average(won, weights=values))}
