"""Which samples and cells a model does not expect, by Poisson deviance."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from scipy.special import gammaln, kl_div

from swift.errors import SwiftError
from swift.fitting import Factorisation, on_scale
from swift.tensors import SparseTensor, as_tensor

_UNIFORM_SHARE = 0.01
"""Of each sample's mass, so that a cell which training never saw is surprising and not impossible."""
_DRAWN_CELLS = 4096
_BLOCK_SAMPLES = 256


@dataclass(frozen=True)
class Unusual:
    """Each sample's score, and its most surprising cells, by sample and then by surprise."""

    scores: np.ndarray
    """A sample's deviance over that of Poisson counts from the model: about 1 if it is ordinary, and 0 if empty."""
    indices: np.ndarray
    values: np.ndarray
    expected: np.ndarray
    surprise: np.ndarray
    """The cell's part of the deviance, `2 (x log(x / m) - x + m)`."""


def unusual(model: Factorisation, data: Any, *, entries: int = 3) -> Unusual:
    """Score the samples of `data`, which may be the training data, and give `entries` cells behind each score.

    Each sample is projected first, so only what no mixture of the components explains counts, and not its size.
    """
    if entries < 1:
        raise SwiftError(f"entries is {entries}: it must be 1 or more")
    if model.options.spec.is_signed:
        raise SwiftError(f"{model.options.model} may expect less than 0, which has no deviance: fit cp-nmu or cp-apr")
    tensor = as_tensor(data)
    rates = _rates(on_scale(model), tensor)
    weights, samples = rates.factors[0], tensor.indices[:, 0]
    m, unknown = rates.reconstruct(tensor.indices), rates.reconstruct(tensor.missing)
    deviances, count = 2 * kl_div(tensor.values, m), tensor.shape[0]
    at_zeros = weights.sum(axis=1) - np.bincount(samples, m, count) - np.bincount(tensor.missing[:, 0], unknown, count)
    found = np.bincount(samples, deviances, count) + 2 * at_zeros.clip(0)
    usual, zeros = _by_drawn_cells(rates, tensor, entries)
    indices, values = np.concatenate([tensor.indices, zeros]), np.append(tensor.values, np.zeros(len(zeros)))
    m = np.append(m, rates.reconstruct(zeros))
    surprise = 2 * kl_div(values, m)
    order = np.lexsort((-surprise, indices[:, 0]))
    owners = indices[order, 0]
    kept = order[np.arange(len(order)) - np.searchsorted(owners, owners) < entries]
    scores = np.divide(found, usual, out=np.zeros(count), where=usual > 0)
    return Unusual(scores, indices[kept], values[kept], m[kept], surprise[kept])


def _rates(model: Factorisation, tensor: SparseTensor) -> Factorisation:
    """The projected samples, with a uniform component. The other factors' columns sum to 1."""
    others = [np.column_stack([factor, np.ones(len(factor))]) for factor in model.factors[1:]]
    others = [(factor + ~factor.any(axis=0)) / (factor + ~factor.any(axis=0)).sum(axis=0) for factor in others]
    poisson = replace(model.options, model="cp-apr", rank=model.options.rank + 1)
    model = replace(model, factors=(model.factors[0], *others), options=poisson, costs=(None,) * tensor.order)
    weights = model.project(tensor)
    # The uniform component helped to place the others, but left as fitted it would explain any noise.
    masses, weights[:, -1] = weights.sum(axis=1), 0
    explained = weights.sum(axis=1)
    weights *= np.divide((1 - _UNIFORM_SHARE) * masses, explained, out=np.zeros_like(masses), where=explained > 0)[
        :, None
    ]
    weights[:, -1] = masses - weights.sum(axis=1)
    return replace(model, factors=(weights, *others))


def _by_drawn_cells(rates: Factorisation, tensor: SparseTensor, entries: int) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's expected deviance, and its zero cells that expect the most, from cells that the components draw."""
    (weights, *others), random = rates.factors, np.random.default_rng(0)
    draws = max(16, _DRAWN_CELLS // weights.shape[1])
    drawn = [np.concatenate([random.choice(len(f), draws, p=column) for column in f.T]) for f in others]
    cells, repeats = np.unique(np.stack(drawn, axis=1), axis=0, return_counts=True)
    shares = math.prod(factor[at] for factor, at in zip(others, cells.T, strict=True))
    stands_for = repeats / (draws * np.sum(shares, axis=1))
    listed, values = tensor.entries()
    _, codes = np.unique(np.concatenate([cells, listed[:, 1:]]), axis=0, return_inverse=True)
    places = np.full(codes.max() + 1, -1)
    places[codes[: len(cells)]] = np.arange(len(cells))
    places, usual, zeros = places[codes[len(cells) :]], [], []
    owners, is_missing, places = listed[places >= 0, 0], np.isnan(values[places >= 0]), places[places >= 0]
    for first in range(0, len(weights), _BLOCK_SAMPLES):
        m = weights[first : first + _BLOCK_SAMPLES] @ np.transpose(shares)
        own = (first <= owners) & (owners < first + len(m))
        m[owners[own & is_missing] - first, places[own & is_missing]] = 0
        usual.append(_usual_deviance(m) @ stands_for)
        m[owners[own] - first, places[own]] = 0
        top = np.argpartition(-m, min(entries, len(cells)) - 1, axis=1)[:, :entries]
        rows, ranks = np.nonzero(np.take_along_axis(m, top, axis=1))
        zeros.append(np.column_stack([first + rows, cells[top[rows, ranks]]]))
    return np.concatenate(usual), np.concatenate(zeros)


def _usual_deviance(m: np.ndarray) -> np.ndarray:
    """The mean deviance of a Poisson count with the mean m."""
    logs, ratios = _deviance_table()
    return np.interp(np.log(m.clip(1e-300)), logs, ratios) * np.minimum(m, 1)


@cache
def _deviance_table() -> tuple[np.ndarray, np.ndarray]:
    logs, x = np.linspace(-60, 5, 651), np.arange(400)[:, None]
    m = np.exp(logs)
    return logs, np.sum(np.exp(x * logs - m - gammaln(x + 1)) * 2 * kl_div(x, m), axis=0) / np.minimum(m, 1)
