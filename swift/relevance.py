"""Whether a cost knows anything about the data."""

from __future__ import annotations

import numpy as np
import scipy.sparse

from swift.costs import Cost, nearest
from swift.tensors import SparseTensor

_NEIGHBOURS, _SHUFFLES, _MOST_NONZEROS = 4, 20, 100_000


def relevance(tensor: SparseTensor, mode: int, cost: Cost) -> float:
    """By how many deviations the cost's neighbours occur with the same indices more than under shuffled labels.

    A cost that knows nothing gives about 0, and one whose distances are all alike exactly 0.
    """
    random, size = np.random.default_rng(0), cost.size
    listed = np.broadcast_to(np.arange(size), cost.values.shape) if cost.neighbours is None else cost.neighbours
    others = cost.values[(listed != np.arange(size)[:, None]) & np.isfinite(cost.values)]
    if not len(others) or np.ptp(others) <= 1e-6 * others.max():
        return 0.0
    # Ties are broken by lot: the order of the labels is not the cost's knowledge.
    lots = random.permutation(listed.shape[1])
    near = nearest(cost.values[:, lots], listed[:, lots], _NEIGHBOURS + 1).neighbours
    assert near is not None
    own, other = np.repeat(np.arange(size), near.shape[1]), near.ravel()
    own, other = own[own != other], other[own != other]
    drawn = random.permutation(tensor.nnz)[:_MOST_NONZEROS]
    cells, values = tensor.indices[drawn], tensor.values[drawn]
    margins = [
        scipy.sparse.csr_array((values, (cells[:, mode], cells[:, n])), (size, tensor.shape[n]))
        for n in range(tensor.order)
        if n != mode
    ]
    table = scipy.sparse.hstack(margins, format="csr").sqrt()

    def likeness(labels: np.ndarray) -> float:
        return float(table[labels[own]].multiply(table[labels[other]]).sum())

    shuffled = [likeness(random.permutation(size)) for _ in range(_SHUFFLES)]
    return float((likeness(np.arange(size)) - np.mean(shuffled)) / max(np.std(shuffled), 1e-9 * table.sum()))
