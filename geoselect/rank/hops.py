"""The graph of users and their items, as a matrix that carries rows from one side to the other."""

from __future__ import annotations

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


def powers(sums: np.ndarray, exponent: float) -> np.ndarray:
    """Each sum to that power in float32, and 0 where the sum is 0."""
    return np.power(sums, exponent, out=np.zeros(len(sums), np.float32), where=sums > 0, dtype=np.float32)


def scaled(x: scipy.sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> scipy.sparse.csr_array:
    """diag(rows) X diag(columns)."""
    values = x.data * rows.repeat(np.diff(x.indptr)) * columns[x.indices]
    return scipy.sparse.csr_array((values, x.indices, x.indptr), x.shape)


def normalised(x: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    """R = X / sqrt(row sums x column sums), whose largest singular value is 1."""
    return scaled(x, powers(x.sum(1), -0.5), powers(x.sum(0), -0.5))


class Hop:
    """A sparse matrix as a function of dense rows. torch's own sparse product is several times slower."""

    def __init__(self, matrix: scipy.sparse.sparray, device: torch.device | str = "cpu") -> None:
        rows = matrix.tocsr()
        self._columns, self._starts = (
            torch.tensor(each, dtype=torch.int64, device=device) for each in (rows.indices, rows.indptr[:-1])
        )
        self._values = torch.tensor(rows.data, dtype=torch.float32, device=device)

    def __call__(self, rows: Tensor) -> Tensor:
        if not rows.shape[1]:
            return rows.new_empty(len(self._starts), 0)
        return embedding_bag(self._columns, rows, self._starts, mode="sum", per_sample_weights=self._values)
