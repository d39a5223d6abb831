"""The paper's entropic Wasserstein distances between vectors, matrices and tensors.

They are solved in the log domain, one column at a time, so they hold at any rho and are meant for small problems.
With `lam=None` the plan's marginals are exact and the two sides need equal mass. With a `lam` they are penalised
instead, as in the factorisation.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import kl_div, xlogy

from swift.costs import Cost, matrix_cost
from swift.errors import SwiftError
from swift.options import require_positive
from swift.tensors import SparseTensor, as_tensor, unfold

_TOLERANCE = 1e-11
_MOST_SWEEPS = 50_000


@dataclass(frozen=True)
class Plan:
    """A transport plan `T`, whose rows belong to the source and columns to the target."""

    matrix: np.ndarray
    value: float
    """`<C, T> + sum(T log T) / rho`, plus `lam KL(T 1 || source) + lam KL(T' 1 || target)` when there is a `lam`."""
    converged: bool


def transport(
    source: ArrayLike, target: ArrayLike, cost: Cost | ArrayLike, *, rho: float, lam: float | None = None
) -> Plan:
    """The best plan between two nonnegative vectors. `cost[i, j]` moves a unit from source i to target j."""
    a, b = np.asarray(source, dtype=np.float64), np.asarray(target, dtype=np.float64)
    if a.ndim != 1 or a.shape != b.shape or not (np.isfinite(a + b) & (a >= 0) & (b >= 0)).all():
        raise SwiftError("source and target must be vectors of one length, finite and not negative")
    support = np.ix_(a > 0, b > 0)
    small = _solve(a[a > 0], b[b > 0], _matrix(cost, len(a))[support], rho, lam)
    matrix = np.zeros((len(a), len(b)))
    matrix[support] = small.matrix
    return Plan(matrix, small.value, small.converged)


def vector_distance(
    a: ArrayLike, b: ArrayLike, cost: Cost | ArrayLike, *, rho: float, lam: float | None = None
) -> float:
    """The value of the best plan from `a` to `b`. The entropy term can make it negative."""
    return _value(transport(a, b, cost, rho=rho, lam=lam))


def matrix_distance(a: Any, b: Any, cost: Cost | ArrayLike, *, rho: float, lam: float | None = None) -> float:
    """The sum of the distances between the columns of two matrices."""
    first, second = _pair(a, b)
    if first.order != 2:
        raise SwiftError(f"these have order {first.order}, not 2: use tensor_distance")
    return _mode_distance(first, second, 0, cost, rho, lam)


def tensor_distance(
    a: Any, b: Any, costs: Sequence[Cost | ArrayLike], *, rho: float, lam: float | None = None
) -> float:
    """The sum over modes of the distance between the two tensors' unfoldings."""
    first, second = _pair(a, b)
    if len(costs) != first.order:
        raise SwiftError(f"{len(costs)} costs for tensors of order {first.order}: give one for each mode")
    return sum(_mode_distance(first, second, mode, cost, rho, lam) for mode, cost in enumerate(costs))


def _pair(a: Any, b: Any) -> tuple[SparseTensor, SparseTensor]:
    first, second = as_tensor(a), as_tensor(b)
    if first.shape != second.shape:
        raise SwiftError(f"shapes {first.shape} and {second.shape} differ: a distance needs equal shapes")
    return first, second


def _matrix(cost: Cost | ArrayLike, size: int) -> np.ndarray:
    checked = cost if isinstance(cost, Cost) else matrix_cost(cost, dense=True)
    if checked.size != size or checked.neighbours is not None:
        raise SwiftError(f"a distance over {size} indices needs a dense {size} x {size} cost")
    return checked.matrix()


def _mode_distance(
    a: SparseTensor, b: SparseTensor, mode: int, cost: Cost | ArrayLike, rho: float, lam: float | None
) -> float:
    matrix, sides = _matrix(cost, a.shape[mode]), []
    for columns in (unfold(a, mode), unfold(b, mode)):
        spans = zip(columns.anchors.tolist(), columns.starts[:-1], columns.starts[1:], strict=True)
        sides.append({tuple(name): (columns.rows[i:j], columns.values[i:j]) for name, i, j in spans})
    total, empty = 0.0, (np.zeros(0, dtype=int), np.zeros(0))
    for name in sorted(sides[0].keys() | sides[1].keys()):
        (rows, source), (others, target) = (side.get(name, empty) for side in sides)
        total += _value(_solve(source, target, matrix[np.ix_(rows, others)], rho, lam))
    return total


def _value(plan: Plan) -> float:
    if not plan.converged:
        raise SwiftError(f"transport did not converge in {_MOST_SWEEPS:,} sweeps: lower rho, or give a small lam")
    return plan.value


def _solve(a: np.ndarray, b: np.ndarray, cost: np.ndarray, rho: float, lam: float | None) -> Plan:
    """Sinkhorn's sweeps on `log u` and `log v`, for positive `a` and `b`."""
    require_positive("rho", rho)
    if lam is not None:
        require_positive("lam", lam)
    elif not np.isclose(a.sum(), b.sum(), rtol=1e-6, atol=0):
        raise SwiftError(
            f"a column has mass {a.sum():g} on one side and {b.sum():g} on the other: "
            "scale them to equal mass, or give lam to allow the difference"
        )
    if not cost.size:
        return Plan(cost, float((lam or 0) * (a.sum() + b.sum())), True)
    phi = 1.0 if lam is None else lam * rho / (lam * rho + 1)
    log_a, log_b = np.log(a), np.log(b * a.sum() / b.sum() if lam is None else b)
    log_k, log_v, add = -rho * cost - 1, np.zeros(len(b)), np.logaddexp.reduce
    for _ in range(_MOST_SWEEPS):
        log_u = phi * (log_a - add(log_k + log_v, axis=1))
        log_g = add(log_k + log_u[:, None], axis=0)
        fresh = phi * (log_b - log_g)
        correction = -phi / (1 + phi) * (add(fresh + log_g) - add(log_v + log_g))
        change, log_v = np.ptp(fresh - log_v), fresh - fresh.max()
        if change < _TOLERANCE:
            break
    plan = np.exp(log_u[:, None] + log_k + fresh + correction)
    value = np.sum(cost * plan + xlogy(plan, plan) / rho)
    if lam is not None:
        value += lam * (kl_div(plan.sum(axis=1), a).sum() + kl_div(plan.sum(axis=0), b).sum())
    return Plan(plan, float(value), bool(change < _TOLERANCE))
