"""Vectors for a mode's indices, learned from unlabelled data."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from swift.errors import SwiftError
from swift.tensors import as_tensor


def context_vectors(data: Any, *, dimensions: int = 50) -> np.ndarray:
    """A row for each column of `data`, a matrix such as documents x words, to give to `embedding_cost`.

    Columns that occur in the same rows get like vectors: their coordinates along the singular vectors, from the
    second, of the binary matrix weighted by IDF, with rows of length 1. The first tells only how common a column is.
    A column that never occurs gets zeros.
    """
    from scipy.sparse.linalg import svds

    tensor = as_tensor(data)
    if tensor.order != 2 or min(tensor.shape) < 3 or not tensor.nnz or dimensions < 1:
        raise SwiftError(
            f"a context of shape {tensor.shape} gives no {dimensions} dimensions: "
            "give a matrix with nonzeros and three or more rows and columns"
        )
    rows, columns = tensor.indices.T
    weights = np.log((1 + tensor.shape[0]) / np.bincount(columns)[columns])
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
    weighted = scipy.sparse.csr_array((weights, (rows, columns)), tensor.shape)
    left, values, _ = svds(weighted, min(dimensions + 1, min(tensor.shape) - 1), random_state=0)
    return weighted.T @ left[:, np.argsort(-values)[1:]]
