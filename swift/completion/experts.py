"""Estimates of every cell of a dense tensor in float32, from those that are not NaN."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

_LARGEST_COVARIANCE = 2048


def means_over(x: np.ndarray, modes: tuple[int, ...], doubt: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Of the groups of cells that differ only in these modes, as if each had `doubt` zeros more; and their sizes."""
    known = np.isfinite(x)
    counts = known.sum(modes, np.float32, keepdims=True)
    return np.where(known, x, 0).sum(modes, keepdims=True) / np.maximum(counts + doubt, 1e-9), counts


def group_means(x: np.ndarray) -> np.ndarray:
    """The baseline: each cell's mean along the one mode whose cells are most alike, or else over more modes."""

    def error(modes: tuple[int, ...]) -> float:
        """Of each known cell by the mean of the others."""
        means, counts = means_over(x, modes)
        return np.nanmean(np.where(counts > 1, (x - means) * counts / (counts - 1).clip(1), x - overall) ** 2)

    overall, modes, found = np.nanmean(x), tuple[int, ...](), np.full(x.shape, np.nan, np.float32)
    while np.isnan(found).any():
        modes = min(((*modes, mode) for mode in range(x.ndim) if mode not in modes), key=error)
        means, counts = means_over(x, modes)
        found = np.where(np.isnan(found) & (counts > 0), means, found)
    return found


def _rows_product(factors: Sequence[np.ndarray]) -> np.ndarray:
    """The Khatri-Rao product."""
    return reduce(lambda one, other: (one[:, None] * other).reshape(-1, one.shape[1]), factors)


class DenseCp:
    """CP with a ridge, by alternating least squares. Each step takes the model's own values for the gaps."""

    def __init__(self, start: np.ndarray, rank: int, random: np.random.Generator) -> None:
        self.values = start
        self._cut = (
            int(np.argmin([math.prod(start.shape[:at]) + math.prod(start.shape[at:]) for at in range(1, start.ndim)]))
            + 1
        )
        self._factors = [random.standard_normal((size, rank), np.float32) / size**0.5 for size in start.shape]

    def fit(self, x: np.ndarray, ridge: float, steps: int) -> np.ndarray:
        """`ridge` is a share of the least weight that noise as large as the misfit would give a component."""
        factors, sides = self._factors, (range(self._cut), range(self._cut, x.ndim))
        shape = math.prod(x.shape[: self._cut]), -1
        known = np.isfinite(x).reshape(shape)
        # Going past the known values makes up for the gaps, which hold the model back.
        pull = known * np.float32(min(1.8, 1 / known.mean()))
        data, model = np.nan_to_num(x).reshape(shape), self.values.reshape(shape).copy()
        for step in range(steps):
            misfit = (data - model) * pull
            if step % 5 == 0:
                noise = math.sqrt(np.vdot(misfit, misfit) / x.size) * sum(map(math.sqrt, x.shape)) * ridge + 1e-9
            model += misfit
            for modes, others, matrix in ((*sides, model), (*sides[::-1], model.T)):
                partial = (matrix @ _rows_product([factors[mode] for mode in others])).reshape(
                    *(x.shape[m] for m in modes), -1
                )
                for mode in modes:
                    operands = [part for other in modes if other != mode for part in (factors[other], [other, x.ndim])]
                    product = np.einsum(partial, [*modes, x.ndim], *operands, [mode, x.ndim])
                    gram = np.prod([each.T @ each for other, each in enumerate(factors) if other != mode], 0, float)
                    sizes = np.sqrt(gram.diagonal() * np.square(factors[mode]).sum(0)) + 1e-9
                    gram[np.diag_indices_from(gram)] += gram.diagonal() * (noise / sizes).clip(1e-4, 1) + 1e-12
                    factors[mode] = (product @ np.linalg.inv(gram)).astype(np.float32)
            for factor in factors[1:]:
                norms = np.linalg.norm(factor, axis=0) + 1e-20
                factor /= norms
                factors[0] *= norms
            left, right = (_rows_product([factors[mode] for mode in modes]) for modes in sides)
            np.matmul(left, right.T, out=model)
        self.values = model.reshape(x.shape)
        return self.values


def _along(matrix: np.ndarray, x: np.ndarray, mode: int) -> np.ndarray:
    if mode == x.ndim - 1:
        return (x.reshape(-1, len(matrix)) @ matrix).reshape(x.shape)
    return (matrix @ x.reshape(math.prod(x.shape[:mode]), len(matrix), -1)).reshape(x.shape)


def _covariance(x: np.ndarray, mode: int) -> np.ndarray:
    """Of the mode's indices, from the pairs of cells that are known; with a mean variance of 1."""
    rows = np.moveaxis(x, mode, 0).reshape(x.shape[mode], -1)
    known, rows = np.isfinite(rows).astype(np.float32), np.nan_to_num(rows)
    values, vectors = np.linalg.eigh((rows @ rows.T) / (known @ known.T + 5))
    covariance = (vectors * values.clip(0)) @ vectors.T
    return covariance / max(covariance.diagonal().mean(), 1e-20)


def kriged(x: np.ndarray, noise: float, steps: int = 25) -> np.ndarray:
    """The mean of a Gaussian process whose covariance is a product over the modes, by conjugate gradients.

    The covariances come from the data, so they hold whatever smoothness, period or likeness of indices it has.
    """
    covariances = {mode: _covariance(x, mode) for mode, size in enumerate(x.shape) if size <= _LARGEST_COVARIANCE}
    known, rest = np.isfinite(x), np.nan_to_num(x)
    direction, found, size = rest.copy(), np.zeros_like(rest), np.vdot(rest, rest)
    for _ in range(steps):
        spread = reduce(lambda moved, mode: _along(covariances[mode], moved, mode), covariances, direction)
        image = spread * known + np.float32(noise) * direction
        if not (curve := np.vdot(direction, image)) > 1e-20:
            break
        found += size / curve * spread
        rest -= size / curve * image
        size, before = np.vdot(rest, rest), size
        direction = rest + size / before * direction
    return found


def neighbourhoods(misfit: np.ndarray) -> Iterator[np.ndarray]:
    """The mean misfit of each cell's known neighbours along each mode: the nearest, a few more, and all."""
    from scipy.ndimage import correlate1d

    known, values = np.isfinite(misfit).astype(np.float32), np.nan_to_num(misfit)
    for mode in range(misfit.ndim):
        for weights in ([1, 0, 1], [0.3, 0.5, 0.7, 1, 0, 1, 0.7, 0.5, 0.3]):
            sums, counts = (correlate1d(each, weights, mode, mode="constant") for each in (values, known))
            yield sums / (counts + 0.5)
        means, counts = means_over(misfit, (mode,), 1.0)
        yield means
        yield counts / misfit.shape[mode]
