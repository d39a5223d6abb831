"""How far a unit of mass should spread, costs scaled to that reach, and the blur that this leaves in a factor."""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np
import scipy.sparse
from scipy.optimize import brentq

from swift.costs import Cost
from swift.team import Team
from swift.tensors import Columns

Spread: TypeAlias = np.ndarray | scipy.sparse.csr_array

LEAST_REACH = 1.3
"""Below it the data is plentiful, and moving mass only takes time."""
_NEIGHBOURS_PER_ROOT = 9.0
_ROWS = 128
"""The rows of a cost that stand for all."""
_LARGEST_EXPONENT = 30.0


def evidence(first: Columns, team: Team) -> float:
    """How much was seen: the sum of the values if all are counts, and otherwise the number of nonzeros."""
    fractions = team.add(int(np.count_nonzero(first.values % 1)))
    return team.add(len(first.values) if fractions else first.values.sum())


def reach_for(size: int, rank: int, seen: float, blur: float = 1.0) -> float:
    """`1 + 9 blur sqrt(R I / n)`: the indices that a unit of mass should reach, its own included.

    `n / (R I)` is what was seen for each entry of the mode's factor.
    """
    return 1 + _NEIGHBOURS_PER_ROOT * blur * math.sqrt(rank * size / seen)


def scaled(cost: Cost, reach: float, rho: float) -> Cost:
    """The cost shifted and stretched so that a row of `exp(-rho C)` sums to `reach` on average.

    Whatever its units, only the differences between near and far then count. The shift takes off most of the way to
    the nearest other index, since distances between long vectors are all much alike. At most half of a row is reached.
    """
    values = cost.values - cost.values.min(axis=1, keepdims=True)
    others = np.sort(values[:: max(1, len(values) // _ROWS)], axis=1)[:, 1:].astype(np.float64)
    listed = np.isfinite(others)
    if not (unit := others.max(where=listed, initial=0)):
        return Cost(values, cost.neighbours)
    reach = min(reach, 1 + listed.sum(axis=1).mean() / 2)
    shift = float(np.median(others[listed[:, 0], 0])) * (1 - 1 / reach)
    gaps = (others[listed] - shift).clip(0) / unit
    # Ties with an index itself are reached at any stretch, so they are not counted.
    gaps = gaps[gaps > 0]
    wanted = min((reach - 1) * len(others), len(gaps) / 2)
    stretch = math.exp(brentq(lambda log: np.exp(-math.exp(log) * gaps).sum() - wanted, -5, 60, xtol=1e-9)) / unit
    values -= shift
    values *= stretch / rho
    return Cost(np.clip(values, 0, _LARGEST_EXPONENT / rho, out=values, where=np.isfinite(values)), cost.neighbours)


def spread_of(cost: Cost, rho: float) -> Spread:
    """Row j says where a unit of the data at index j goes: `exp(-rho C)`, scaled to sum to 1."""
    weights = np.exp(-rho * (cost.values - cost.values.min(axis=1, keepdims=True)), dtype=np.float64)
    weights /= weights.sum(axis=1, keepdims=True)
    if cost.neighbours is None:
        return weights
    rows = np.repeat(np.arange(cost.size), weights.shape[1])
    return scipy.sparse.csr_array((weights.ravel(), (rows, cost.neighbours.ravel())), (cost.size, cost.size))


def deblurred(factor: np.ndarray, spread: Spread, steps: int) -> np.ndarray:
    """Richardson-Lucy steps towards the factor that `spread` would blur into this one. Columns keep their sums."""
    sharp = factor.copy()
    for _ in range(steps):
        blurred = spread.T @ sharp
        sharp *= spread @ np.divide(factor, blurred, out=np.zeros_like(factor), where=blurred > 1e-290)
    return sharp
