"""Starting factors. At low rank the start decides which local optimum is found, so every model gets the same one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator

from swift.blur import Spread
from swift.team import Team
from swift.tensors import Columns, unstack

_ITERATIONS = 8
_SPARE_DIRECTIONS = 4
_CLUSTERED_SAMPLES = 4096
_ATTEMPTS = 4
_SHARPNESS = 30.0
"""Memberships are a softmax of this times a cosine: nearly hard, yet a rounding error cannot flip one."""
_BLEND = 0.2
"""The share of each sample that is spread over all components, since a multiplicative update never leaves zero."""


def random_start(shape: Sequence[int], rank: int, random: np.random.Generator) -> np.ndarray:
    """Uniform entries, stacked. Columns sum to 1, and the first factor's to 1 together."""
    stack = random.random((sum(shape), rank))
    for factor in unstack(stack, shape):
        factor /= factor.sum(axis=0)
    stack[: shape[0]] /= rank
    return stack


def clustered_start(
    first: Columns,
    shape: Sequence[int],
    rank: int,
    random: np.random.Generator,
    team: Team,
    spreads: Mapping[int, Spread],
) -> np.ndarray:
    """One component for each spectral cluster of the samples, scaled like `random_start`. It uses no labels.

    Samples are compared by which indices of the other modes their nonzeros have. That table is a sum over nonzeros,
    so workers need only add up its products. `spreads` blur it, so that scarce samples which share no index are still
    alike where their indices are near.
    """
    others = first.anchors[first.owners()] - shape[0]
    places = np.repeat(first.rows, others.shape[1]), others.ravel()
    table = scipy.sparse.csr_array((np.ones(others.size), places), shape=(shape[0], sum(shape[1:])))
    sizes = team.total(table.sum(axis=1))
    # In a mode shorter than a sample's nonzeros, samples meet anyway, and a blur only hides their differences.
    blur = _blur(
        shape, {mode: spread for mode, spread in spreads.items() if shape[mode] > sizes.mean() / (len(shape) - 1)}
    )
    members = _memberships(_embedding(table, blur, sizes, rank, random, team), rank, random)
    members *= 1 - _BLEND
    members += _BLEND / rank
    profiles = blur.T @ team.total(table.T @ (members / np.maximum(sizes, 1)[:, None]))
    members *= (sizes + 0.01)[:, None]
    members /= members.sum()
    for factor in unstack(profiles, shape[1:]):
        # Components that share a cluster must be able to part, and an unused index to receive mass.
        factor += 0.01 * factor.mean(axis=0)
        factor *= random.uniform(0.5, 1.5, factor.shape)
        factor /= factor.sum(axis=0)
    return np.concatenate([members, profiles])


def _blur(shape: Sequence[int], spreads: Mapping[int, Spread]) -> LinearOperator:
    """The spreads of the modes after the first, as one block-diagonal matrix."""

    def times(rows: np.ndarray, transposed: bool = False) -> np.ndarray:
        rows = rows.copy()
        for mode, part in enumerate(unstack(rows, shape[1:]), 1):
            if mode in spreads:
                part[:] = (spreads[mode].T if transposed else spreads[mode]) @ part
        return rows

    back = partial(times, transposed=True)
    return LinearOperator((sum(shape[1:]),) * 2, times, back, times, np.float64, back)


def _embedding(
    table: scipy.sparse.csr_array,
    blur: LinearOperator,
    sizes: np.ndarray,
    rank: int,
    random: np.random.Generator,
    team: Team,
) -> np.ndarray:
    """Unit rows in the leading singular subspace of the blurred table, normalised by its regularised margins."""
    uses = blur.T @ team.total(table.sum(axis=0))
    scaled = table.multiply((sizes + sizes.mean())[:, None] ** -0.5).tocsr()
    weights = (uses + uses.mean())[:, None] ** -0.5
    basis = random.standard_normal((table.shape[1], rank + _SPARE_DIRECTIONS))
    for _ in range(_ITERATIONS):
        basis = weights * (blur.T @ team.total(scaled.T @ team.total(scaled @ (blur @ (weights * basis)))))
        values, vectors = np.linalg.eigh(basis.T @ basis)
        kept = values > 1e-10 * values[-1]
        basis = basis @ (vectors[:, kept] / np.sqrt(values[kept]))
    return _unit(team.total(scaled @ (blur @ (weights * basis[:, -rank:]))), least=1e-9)


def _unit(rows: np.ndarray, least: float) -> np.ndarray:
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows) + least**2)[:, None]
    return rows


def _soft(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    weights = points @ (_SHARPNESS * centres.T)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def _memberships(points: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Soft spherical k-means, the best of a few k-means++ seedings."""
    drawn = points[random.permutation(len(points))[:_CLUSTERED_SAMPLES]]
    attempts = []
    for _ in range(_ATTEMPTS):
        centres, gaps = np.empty((count, points.shape[1])), np.einsum("ij,ij->i", drawn, drawn)
        for k in range(count):
            cumulative = np.cumsum(gaps.clip(0) + 1e-6)
            centres[k] = drawn[np.searchsorted(cumulative, random.random() * cumulative[-1])]
            gaps = np.minimum(gaps, 1 - drawn @ centres[k])
        for _ in range(_ITERATIONS):
            centres = _unit(_soft(drawn, centres).T @ drawn, least=1e-9)
        attempts.append((round(float((drawn @ centres.T).max(axis=1).mean()), 6), centres))
    return _soft(points, max(attempts, key=lambda attempt: attempt[0])[1])
