"""A start for the embeddings, from the leading singular vectors of the users x items matrix X."""

from __future__ import annotations

import numpy as np
import scipy.sparse

from geoselect.rank.interactions import Interactions

PASSES = 2
"""Of subspace iteration. Training gains little from more exact vectors."""


def directions(data: Interactions, width: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of U S and of V S at length 1, where X / sqrt(row sums x column sums) is about U S V^T.

    The first pair of vectors holds only those sums, and is left out. Columns beyond the rank of X are zero, and so are
    the rows of users and items without a pair.
    """
    users, items = data.train.T
    by_user, by_item = np.bincount(users, minlength=data.users), np.bincount(items, minlength=data.items)
    weights = (by_user[users] * by_item[items]).astype(np.float32) ** -0.5
    x = scipy.sparse.csr_array((weights, items, np.append(0, by_user.cumsum())), (data.users, data.items))
    first = np.sqrt(by_item / len(items)).astype(np.float32)[:, None]
    v = np.random.default_rng([seed, 0, 4]).standard_normal((data.items, width), np.float32)
    for _ in range(PASSES):
        v = x.T @ (x @ v)
        v -= first @ (first.T @ v)
        axes, sizes = _principal(v)
        v = v @ (axes / np.where(sizes > 0, sizes, np.inf))
    u = x @ v
    axes, sizes = _principal(u)
    return _unit(u @ axes), _unit(v @ (axes * sizes))


def _principal(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The right singular vectors and the singular values, largest first. Values that may be rounding become 0."""
    squares, axes = np.linalg.eigh(rows.T @ rows)
    squares[squares < max(1e-5 * squares[-1], 1e-8)] = 0
    return np.ascontiguousarray(axes[:, ::-1]), np.sqrt(squares[::-1])


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
