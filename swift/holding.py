"""Hiding held-out cells from a fit without telling it where they are."""

from __future__ import annotations

import math

import numpy as np

from swift.tensors import SparseTensor

FULL_ENOUGH = 0.1
"""In a sparser tensor, hiding a share of all cells is much the same as scaling the model by the share that is left."""


def zeros_to_hide(tensor: SparseTensor, share: float, random: np.random.Generator) -> np.ndarray | None:
    """The same share of the known zeros as is held out of the nonzeros, or None in a tensor too sparse for that.

    Were only nonzeros hidden, a cell's being hidden would give its value away.
    """
    count = math.prod(tensor.shape)
    if tensor.nnz + len(tensor.missing) < FULL_ENOUGH * count:
        return None
    is_zero = np.ones(count, dtype=bool)
    is_zero[np.ravel_multi_index(tuple(tensor.entries()[0].T), tensor.shape)] = False
    zeros = np.flatnonzero(is_zero)
    drawn = random.choice(zeros, round(share * len(zeros)), replace=False)
    return np.stack(np.unravel_index(drawn, tensor.shape), axis=1).astype(np.int32)
