"""The default cost: the cosine distance between a mode's slices, summed over workers that each hold some columns."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse

from swift.costs import NEIGHBOURS, Cost, is_dense
from swift.errors import SwiftError
from swift.kernels.cpu.neighbours import keep_nearest
from swift.team import Team
from swift.tensors import Columns, as_tensor, unfold

MOST_PRODUCTS = 2e10
"""A few minutes' work: the sum over columns of the square of their number of nonzeros."""

_BLOCK_PRODUCTS = 4_000_000
_DECIMALS = 10
"""Similarities are rounded, so that the order in which workers add them cannot break a tie between neighbours."""


def cosine_cost(
    data: Any, mode: int, *, tfidf: bool = False, dense: bool | None = None, neighbours: int = NEIGHBOURS
) -> Cost:
    """The cosine distance, from 0 to 1, between the slices of `mode`. An empty slice is at 1 from all others.

    With `tfidf`, a column with d nonzeros among n indices is weighted by `1 + log((1 + n) / (1 + d))`.
    """
    tensor = as_tensor(data)
    if not 0 <= mode < tensor.order:
        raise SwiftError(f"mode is {mode}: this tensor's modes are 0 to {tensor.order - 1}")
    return cosine_of_columns(unfold(tensor, mode), Team(), tfidf=tfidf, dense=dense, neighbours=neighbours)


def cosine_of_columns(
    columns: Columns, team: Team, *, tfidf: bool, dense: bool | None = None, neighbours: int = NEIGHBOURS
) -> Cost:
    size, lengths = columns.size, np.diff(columns.starts)
    whole = is_dense(size, dense, neighbours)
    values = columns.values / (team.add(columns.values.sum()) or 1.0)  # Their squares must not overflow.
    if tfidf:
        values *= np.repeat(1 + np.log((1 + size) / (1 + lengths)), lengths)
    norms = np.sqrt(team.total(np.bincount(columns.rows, values**2, size).astype(np.float64)))
    values /= np.where(norms > 0, norms, 1)[columns.rows]
    slices = scipy.sparse.csr_array((values, columns.rows, columns.starts), shape=(len(columns), size))
    if whole:
        cost = np.clip(1 - team.total(_gram(slices)).round(_DECIMALS), 0, 1)
        np.fill_diagonal(cost, 0)
        return Cost(cost)
    products = team.total(np.bincount(columns.rows, np.repeat(lengths, lengths), size).astype(np.float64))
    if products.sum() > MOST_PRODUCTS:
        raise SwiftError(
            f"the cosines between {size:,} slices need {products.sum():.1e} products, over the limit of "
            f"{MOST_PRODUCTS:.0e}: give this mode embeddings or no cost"
        )
    return _nearest_slices(slices, products, min(neighbours, size), team)


def _gram(slices: scipy.sparse.csr_array) -> np.ndarray:
    count, size = slices.shape
    if slices.nnz < 0.1 * count * size:
        return (slices.T @ slices).toarray(order="C")
    # Columns this full are tens of times faster through BLAS, a block at a time.
    gram, step = np.zeros((size, size)), max(1, _BLOCK_PRODUCTS // size)
    for first in range(0, count, step):
        block = slices[first : first + step].toarray()
        gram += block.T @ block
    return gram


def _nearest_slices(slices: scipy.sparse.csr_array, products: np.ndarray, count: int, team: Team) -> Cost:
    size = slices.shape[1]
    listed = np.repeat(np.arange(size, dtype=np.int32)[:, None], count, axis=1)
    values = np.full((size, count), np.inf, dtype=np.float32)
    values[:, 0] = 0
    by_index = slices.T.tocsr()
    blocks = np.cumsum(np.minimum(products, size)) // _BLOCK_PRODUCTS
    bounds = [0, *(np.flatnonzero(np.diff(blocks)) + 1), size]
    for first, last in pairwise(bounds):
        mine, *others = team.gather(by_index[first:last] @ slices)
        block = sum(others, mine)
        keep_nearest(block.indptr, block.indices, block.data.round(_DECIMALS), first, listed, values)
    return Cost(values, listed)
