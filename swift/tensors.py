"""Sparse nonnegative tensors, and their unfoldings into columns."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from swift.errors import SwiftError

MOST_INDICES = 2**31 - 1
"""The kernels address the rows of all factors together with 32-bit integers."""


class SparseTensor:
    """A nonnegative tensor of order 2 or more, in coordinate form.

    `indices` is nonzeros x order and counts from 0. Repeated cells are summed, zeros are dropped and cells are
    sorted. Without `shape`, each mode ends at its largest index. A cell with a NaN, even among other values, is
    `missing`: it is not known, where a cell that is not listed is known to be 0.
    """

    def __init__(self, indices: ArrayLike, values: ArrayLike, shape: Sequence[int] | None = None) -> None:
        cells, amounts = np.asarray(indices), np.asarray(values)
        self.shape = _checked_shape(cells, amounts, shape)
        amounts = _checked_values(cells, amounts)
        cells, amounts = cells.compress(amounts != 0, axis=0).astype(np.int32), amounts[amounts != 0]
        order = _sorting(cells.T, self.shape)
        cells = cells.take(order, axis=0)
        firsts = run_starts(cells)[:-1]
        sums = np.add.reduceat(amounts[order], firsts)
        unknown = np.isnan(sums)
        self.indices: np.ndarray = cells.take(firsts[~unknown], axis=0)
        self.values: np.ndarray = sums[~unknown]
        self.missing: np.ndarray = cells.take(firsts[unknown], axis=0)

    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """Indices and values that make this tensor again: the nonzeros, and then the missing cells as NaN."""
        if not len(self.missing):
            return self.indices, self.values
        return np.concatenate([self.indices, self.missing]), np.append(self.values, np.full(len(self.missing), np.nan))

    def hiding(self, cells: np.ndarray) -> SparseTensor:
        """This tensor with these cells (cells x order) missing too."""
        indices, values = self.entries()
        return SparseTensor(
            np.concatenate([indices, cells]), np.append(values, np.full(len(cells), np.nan)), self.shape
        )

    @property
    def nnz(self) -> int:
        return len(self.values)

    @property
    def order(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        missing = f", missing={len(self.missing)}" if len(self.missing) else ""
        return f"SparseTensor(shape={self.shape}, nnz={self.nnz}{missing})"


def _checked_shape(cells: np.ndarray, values: np.ndarray, shape: Sequence[int] | None) -> tuple[int, ...]:
    if cells.ndim != 2 or cells.shape[1] < 2 or values.shape != cells.shape[:1]:
        raise SwiftError(
            f"indices of shape {cells.shape} and values of shape {values.shape} are not a tensor of order 2 or more: "
            "give one row of indices and one value for each nonzero"
        )
    if cells.size and (cells.dtype.kind not in "iu" or cells.min() < 0):
        raise SwiftError("indices must be whole numbers counted from 0")
    needed = tuple(int(top) + 1 for top in cells.max(axis=0)) if cells.size else (1,) * cells.shape[1]
    sizes = needed if shape is None else tuple(int(size) for size in shape)
    if len(sizes) != len(needed) or any(size < need for size, need in zip(sizes, needed, strict=True)):
        raise SwiftError(f"shape {sizes} does not hold the indices, which need at least {needed}")
    if sum(sizes) > MOST_INDICES:
        raise SwiftError(f"shape {sizes} has over {MOST_INDICES:,} indices: renumber each mode's indices from 0")
    return sizes


def _checked_values(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise SwiftError(f"values must be real numbers, not {values.dtype}")
    values = values.astype(np.float64)
    bad = np.flatnonzero(np.isinf(values) | (values < 0))
    if len(bad):
        raise SwiftError(
            f"cell {tuple(cells[bad[0]].tolist())} holds {values[bad[0]]}: "
            "values must be finite and not negative, so drop or replace it"
        )
    return values


def as_tensor(data: Any, *, observed: Any = None) -> SparseTensor:
    """A `SparseTensor` from numpy, scipy's sparse arrays, torch in any layout, pyttb or TensorLy.

    A cell is missing where it holds NaN, where a masked array hides it, and where `observed`, an array of the data's
    shape, is false or 0. That is the sense of TensorLy's and pyttb's masks, and the opposite of numpy's.
    """
    if observed is None:
        return _converted(data)
    known = np.asarray(_plain(observed))
    if known.dtype.kind not in "biuf" or not np.isin(known, (0, 1)).all():
        raise SwiftError("observed must be a dense array of true and false, or of 1 and 0")
    data = _plain(data)
    data = data if isinstance(data, np.ndarray) else _converted(data)
    if known.shape != data.shape:
        raise SwiftError(f"observed has the shape {known.shape} and the data {data.shape}: give one flag for each cell")
    if isinstance(data, np.ndarray):  # What stands in a hidden cell, such as -999, is never looked at.
        return _converted(np.ma.masked_array(data, known == 0))
    return data.hiding(np.argwhere(known == 0))


def _is(data: Any, module: str, *classes: str) -> bool:
    """Whoever holds a library's object has imported that library; others need not wait for it."""
    return module in sys.modules and isinstance(data, tuple(getattr(sys.modules[module], name) for name in classes))


def _plain(data: Any) -> Any:
    """Another library's dense tensor or CP model as a numpy array, and anything else as it is."""
    if _is(data, "pyttb", "tensor", "ktensor"):
        return data.double()
    if _is(data, "tensorly.cp_tensor", "CPTensor"):
        data = data.to_tensor()
    if _is(data, "torch", "Tensor") and data.layout == sys.modules["torch"].strided:
        return (data.double() if data.is_floating_point() else data).numpy(force=True)
    return data


def _converted(data: Any) -> SparseTensor:
    if isinstance(data := _plain(data), SparseTensor):
        return data
    if _is(data, "torch", "Tensor"):
        cells = data.detach().cpu().to_sparse_coo().coalesce()
        if cells.dense_dim():
            raise SwiftError("a torch tensor with dense dimensions inside a sparse one: make every dimension sparse")
        return SparseTensor(cells.indices().T.numpy(), _plain(cells.values()), data.shape)
    if _is(data, "pyttb", "sptensor"):
        return SparseTensor(data.subs.reshape(-1, len(data.shape)).astype(np.int64), data.vals.ravel(), data.shape)
    if scipy.sparse.issparse(data):
        cells = data.tocoo()
        return SparseTensor(np.stack(cells.coords, axis=1), cells.data, cells.shape)
    array = np.asarray(data)
    if np.ma.is_masked(data) and array.dtype.kind in "biuf":
        array = np.where(data.mask, np.nan, array)
    return SparseTensor(np.argwhere(array), array[array != 0], array.shape)


def _sorting(keys: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """The stable order by the first row of `keys`, then the second. numpy sorts 16-bit keys in linear time."""
    digits: list[np.ndarray] = []
    for key, size in zip(keys, sizes, strict=True):
        digits += [(key >> 16).astype(np.uint16)] if size > 2**16 else []
        digits.append(key.astype(np.uint16 if size > 2**8 else np.uint8))
    return np.lexsort(digits[::-1])


def run_starts(rows: np.ndarray) -> np.ndarray:
    """Where each run of equal rows begins, followed by the number of rows."""
    begins = np.zeros(len(rows) + 1, dtype=bool)
    begins[[0, -1]] = True
    for column in rows.T:
        begins[1:-1] |= column[1:] != column[:-1]
    return np.flatnonzero(begins)


def offsets(shape: Sequence[int]) -> list[int]:
    """Where each mode's rows begin in the stack of all factors, followed by the stack's height."""
    return list(accumulate(shape, initial=0))


def unstack(stack: np.ndarray, shape: Sequence[int]) -> list[np.ndarray]:
    """Views of each mode's factor in the stack of all factors."""
    return [stack[begin:end] for begin, end in pairwise(offsets(shape))]


@dataclass(frozen=True)
class Columns:
    """The nonzero columns (fibres) of one mode's unfolding, or some of them, in compressed form.

    A column is named by its indices in the other modes and never by one number, which would overflow.
    """

    size: int
    """The mode's length."""
    offset: int
    """Where the mode begins in the stack of all factors."""
    anchors: np.ndarray
    """Columns x (order - 1): the rows of that stack whose product reconstructs each column."""
    starts: np.ndarray
    """Column c owns the nonzeros `starts[c]:starts[c + 1]`."""
    rows: np.ndarray
    values: np.ndarray
    missing: Columns | None = None
    """The missing cells, if there are any, as the columns of a tensor of ones."""

    def __len__(self) -> int:
        return len(self.anchors)

    def owners(self) -> np.ndarray:
        """The column of each nonzero."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def matrix(self) -> scipy.sparse.csr_array:
        """Columns x size."""
        return scipy.sparse.csr_array((self.values, self.rows, self.starts), shape=(len(self), self.size))


def unfold(tensor: SparseTensor, mode: int) -> Columns:
    """Group a tensor's nonzeros by their column in one mode."""
    columns = unfold_cells(tensor.indices, tensor.values, tensor.shape, mode)
    if not len(tensor.missing):
        return columns
    return replace(columns, missing=unfold_cells(tensor.missing, np.ones(len(tensor.missing)), tensor.shape, mode))


def unfold_cells(indices: np.ndarray, values: np.ndarray, shape: Sequence[int], mode: int) -> Columns:
    """`unfold` for distinct cells that are known to be sound."""
    begins, others = offsets(shape), [other for other in range(len(shape)) if other != mode]
    keys = indices.T[others]
    order = _sorting(keys, [shape[other] for other in others])
    starts = run_starts(keys.take(order, axis=1).T)
    anchors = np.ascontiguousarray(keys[:, order[starts[:-1]]].T + [begins[other] for other in others], dtype=np.int32)
    return Columns(shape[mode], begins[mode], anchors, starts, indices[:, mode].take(order), values.take(order))


def unfold_all(tensor: SparseTensor) -> list[Columns]:
    return [unfold(tensor, mode) for mode in range(tensor.order)]
