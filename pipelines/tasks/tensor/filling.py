"""A model's estimates of held-out and missing cells, and their errors."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pipelines.tasks.contract import Metrics
from pipelines.tasks.tensor.gaps import Measured
from swift import Factorisation, Team
from swift.completion.filling import Completion, baseline, complete, widened, widening, with_interval
from swift.tensors import Columns


def error_metrics(held: Measured, estimates: np.ndarray, weights: np.ndarray | None = None) -> Metrics:
    """`skill` is the share of group means' error that the model saves, as the mean over both kinds of error.

    A search maximises it. By `rmse` alone, which a few large cells decide, the luckiest of many trials would win.
    """

    def mean(values: np.ndarray) -> float:
        return float(np.average(values, weights=weights))

    values = held.values.astype(float)
    errors, of_means = estimates[:, 0] - values, held.means - values
    (rmse, mae), (means_rmse, means_mae) = ((mean(own**2) ** 0.5, mean(np.abs(own))) for own in (errors, of_means))
    return {
        "rmse": rmse,
        "mae": mae,
        "skill": 1 - (rmse / (means_rmse or 1) + mae / (means_mae or 1)) / 2,
        "coverage": mean((estimates[:, 1] <= values) & (values <= estimates[:, 2])),
        "means_rmse": means_rmse,
        "means_mae": means_mae,
    }


def _places(columns: Columns, shape: tuple[int, ...]) -> np.ndarray:
    """Of the last mode's columns."""
    others = columns.anchors[columns.owners()] - np.cumsum([0, *shape[:-2]])
    return np.ravel_multi_index((*others.T, columns.rows), shape)


def gathered(last_mode: Columns, shape: tuple[int, ...], team: Team) -> np.ndarray:
    """The training tensor, dense and whole, from every worker's columns."""
    x = np.zeros(shape)
    x.flat[_places(last_mode, shape)] = last_mode.values
    if last_mode.missing is not None:
        x.flat[_places(last_mode.missing, shape)] = np.nan
    return team.total(x).astype(np.float32)


def gaps_of(x: np.ndarray, measured: Mapping[str, Measured]) -> np.ndarray:
    """Which cells the user's data lacks."""
    gaps = np.isnan(x)
    for held in measured.values():
        gaps.flat[held.places] = False
    return gaps


def by_factors(model: Factorisation, places: np.ndarray) -> np.ndarray:
    """Estimates [n, 3] whose intervals are still to be `widened`."""
    return with_interval(model.predict(np.stack(np.unravel_index(places, model.shape), 1)).clip(0), model.typical)


def calibrated(estimates: Mapping[str, np.ndarray], valid: Measured) -> dict[str, np.ndarray]:
    """For a saved model. Validation alone sets the intervals' width."""
    factor = widening(estimates["valid"], valid.values)
    arrays = {f"{name}.estimates": widened(own, factor).astype(np.float32) for name, own in estimates.items()}
    return arrays | {"widening": np.array([factor])}


def completed(x: np.ndarray, measured: Mapping[str, Measured], seed: int) -> dict[str, np.ndarray]:
    """As `calibrated`. The gaps are filled with the held-out cells known. Group means serve if they validate better."""
    gaps = gaps_of(x, measured)
    if not measured:
        return {"gaps.estimates": complete(x, seed=seed)[:, gaps].T.copy()}
    valid, test = measured["valid"], measured["test"]
    estimate, whole = Completion(x, gaps, seed).estimates, x.copy()
    held = estimate(x, places := np.append(valid.places, test.places))
    if (found := error_metrics(valid, held[: len(valid.places)]))["rmse"] > found["means_rmse"]:
        held = (estimate := _by_means)(x, places)
    whole.flat[places] = np.append(valid.values, test.values)
    estimates = dict(zip(("valid", "test"), np.split(held, [len(valid.places)]), strict=True))
    return calibrated(estimates | {"gaps": estimate(whole, np.flatnonzero(gaps)) if gaps.any() else held[:0]}, valid)


def _by_means(x: np.ndarray, places: np.ndarray) -> np.ndarray:
    return with_interval(baseline(x).flat[places], float(np.nanmean(x)))
