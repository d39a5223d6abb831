"""Turning scores into probabilities, and checking them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import scipy.optimize
import torch
from torch import Tensor

_TENTHS = tuple(tenth / 10 for tenth in range(1, 10))


@torch.enable_grad()
def fit_chances(
    chances: Callable[[Tensor], Tensor],
    true: np.ndarray,
    start: Sequence[float],
    bounds: Sequence[tuple[float, float]],
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """The few parameters, within their bounds, whose `chances` make the observed `true` likeliest."""
    weight, labels = torch.tensor(np.ones(true.shape) if weights is None else weights), torch.tensor(true)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = torch.tensor(values, requires_grad=True)
        said = chances(parameters)
        total = -(weight * (said.where(labels, 1 - said) + 1e-12).log()).sum() / weight[labels].sum().clamp_min(1e-9)
        total.backward()
        return total.item(), np.asarray(parameters.grad)

    return scipy.optimize.minimize(loss, np.array(start, float), jac=True, bounds=bounds).x


def reliability(
    chances: np.ndarray, true: np.ndarray, weights: np.ndarray | None = None, edges: Sequence[float] = _TENTHS
) -> np.ndarray:
    """For each part of the scale that occurs: its share of the answers, their mean probability, the share true."""
    bins, weights = np.digitize(chances, edges), np.ones(len(true)) if weights is None else weights
    mass, said, right = (np.bincount(bins, weights * values) for values in (1, chances, true))
    return np.stack([mass / mass.sum(), said / mass.clip(1e-12), right / mass.clip(1e-12)], 1)[mass > 0]
