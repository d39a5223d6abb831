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
    drawn = draw_zeros(math.prod(tensor.shape), tensor.nnz + len(tensor.missing), share, random)
    return None if drawn is None else zeros_at(tensor, drawn)


def draw_zeros(cells: int, listed: int, share: float, random: np.random.Generator) -> np.ndarray | None:
    """`zeros_to_hide` as places among the zeros in sorted order, for which the tensor itself is not needed."""
    if listed < FULL_ENOUGH * cells:
        return None
    return random.choice(cells - listed, round(share * (cells - listed)), replace=False)


def zeros_at(tensor: SparseTensor, places: np.ndarray) -> np.ndarray:
    """The cells (cells x order) at these places among the known zeros."""
    listed = np.sort(np.ravel_multi_index(tuple(tensor.entries()[0].T), tensor.shape))
    cells = places + np.searchsorted(listed - np.arange(len(listed)), places, "right")
    return np.stack(np.unravel_index(cells, tensor.shape), axis=1).astype(np.int32)
