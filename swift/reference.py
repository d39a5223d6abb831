"""The paper's algorithm as it is written: the plain twin of the fast paths, in float64, for small tensors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import kl_div, xlogy

from swift.tensors import Columns, SparseTensor, unfold_all, unstack


def _over(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """`top / bottom`, and 0 where `bottom` is 0: no mass can reach such a cell."""
    return np.divide(top, bottom, out=np.zeros(np.broadcast(top, bottom).shape), where=bottom > 0)


def scalings(
    xh: np.ndarray, x: np.ndarray, kernel: np.ndarray, phi: float, sweeps: int
) -> tuple[np.ndarray, np.ndarray]:
    """`u` and `v` of the plans `T = diag(u) K diag(v)`, from a cold start. All but `K` are columns x size."""
    v = (x > 0).astype(np.float64)
    for _ in range(sweeps):
        u = _over(xh, v @ kernel.T) ** phi
        v = _over(x, u @ kernel) ** phi
    return u, v


def reconstruct(columns: Columns, stack: np.ndarray) -> np.ndarray:
    """The model's values in the columns where the data has a nonzero."""
    return stack[columns.anchors].prod(axis=1) @ stack[columns.offset : columns.offset + columns.size].T


def shares(columns: Columns, delta: np.ndarray, stack: np.ndarray) -> np.ndarray:
    """`A_m * MTTKRP_m(Delta / Xh)` for every mode m, stacked: each cell's `Delta`, divided among the components."""
    own = slice(columns.offset, columns.offset + columns.size)
    w, ratio = stack[columns.anchors].prod(axis=1), _over(delta, reconstruct(columns, stack))
    out = np.zeros_like(stack)
    out[own] = stack[own] * (ratio.T @ w)
    np.add.at(out, columns.anchors, (w * (ratio @ stack[own]))[:, None, :])
    return out


def step(
    tensor: SparseTensor,
    factors: Sequence[np.ndarray],
    costs: Sequence[np.ndarray],
    *,
    rho: float,
    lam: float,
    sweeps: int,
) -> tuple[list[np.ndarray], float]:
    """One outer step: the new factors, and the objective at the old ones and the plans found for them.

    A cost may hold infinities. A column without data has `Delta = 0` and pays `lam * sum(xh)`.
    """
    modes, stack = unfold_all(tensor), np.concatenate(factors)
    model_mass = np.prod([factor.sum(axis=0) for factor in factors], axis=0).sum()
    deltas, objective = [], 0.0
    for columns, cost in zip(modes, costs, strict=True):
        x, xh, kernel = columns.matrix().toarray(), reconstruct(columns, stack), np.exp(-rho * cost - 1)
        u, v = scalings(xh, x, kernel, lam * rho / (lam * rho + 1), sweeps)
        delta, psi = u * (v @ kernel.T), v * (u @ kernel)
        objective += np.sum(xlogy(delta, u) + xlogy(psi, v) - delta) / rho
        objective += lam * (kl_div(delta, xh).sum() + kl_div(psi, x).sum() + model_mass - xh.sum())
        deltas.append(delta)
    updated = unstack(stack, tensor.shape)
    for mode, factor in enumerate(updated):
        mean = np.mean([shares(columns, delta, stack) for columns, delta in zip(modes, deltas, strict=True)], axis=0)
        sums = np.prod([other.sum(axis=0) for other in updated if other is not factor], axis=0)
        factor[:] = _over(unstack(mean, tensor.shape)[mode], sums)
    return updated, float(objective)
