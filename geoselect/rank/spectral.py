"""The leading singular vectors of R, the normalised users x items matrix X."""

from __future__ import annotations

import numpy as np
import scipy.sparse
import torch

from geoselect.rank.hops import Hop, normalised

START_PASSES = 2
"""Of subspace iteration. Training gains little from more exact vectors."""
_EXACT_PASSES, _SPARE = 7, 1.25


def directions(x: scipy.sparse.csr_array, width: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A start for embeddings: the rows of U S and of V S at length 1, where R is about U S V^T.

    The first pair of vectors holds only X's sums, and is left out. Columns beyond the rank of X are zero, and so are
    the rows of users and items without a pair.
    """
    u, sizes, v = _after_the_first(x, width, START_PASSES, seed)
    return _unit(u), _unit(v * sizes)


def spectrum(x: scipy.sparse.csr_array, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest eigenvalues of R^T R, and their vectors [items, count]. Beyond its rank, both are zero."""
    _, sizes, v = _after_the_first(x, int(_SPARE * count) + 8, _EXACT_PASSES, seed)
    return np.append(np.float32(1), sizes**2)[:count], np.hstack([_first(x), v * (sizes > 0)])[:, :count]


def _first(x: scipy.sparse.csr_array) -> np.ndarray:
    sums = x.sum(0).astype(np.float64)
    return np.sqrt(sums / sums.sum()).astype(np.float32)[:, None]


def _after_the_first(
    x: scipy.sparse.csr_array, width: int, passes: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """U S, S and V."""
    r, first = normalised(x), _first(x)
    to_users, to_items = Hop(r), Hop(r.T)
    v = np.random.default_rng([seed, 0, 4]).standard_normal((x.shape[1], width), np.float32)
    for _ in range(passes):
        v = to_items(to_users(torch.from_numpy(v))).numpy()
        v -= first @ (first.T @ v)
        axes, sizes = _principal(v)
        v = v @ (axes / np.where(sizes > 0, sizes, np.inf))
    u = to_users(torch.from_numpy(v)).numpy()
    axes, sizes = _principal(u)
    return u @ axes, sizes, v @ axes


def _principal(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The right singular vectors and the singular values, largest first. Values that may be rounding become 0."""
    squares, axes = np.linalg.eigh(rows.T @ rows)
    squares[squares < max(1e-5 * squares[-1], 1e-8)] = 0
    return np.ascontiguousarray(axes[:, ::-1]), np.sqrt(squares[::-1])


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
