"""The baselines' pass over a tensor so full that its columns are best held with their zeros, and multiplied whole."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import scipy.sparse

from swift.kernels.cpu.compiling import compiled
from swift.kernels.cpu.lanes import (
    BYTES,
    aligned_zeros,
    load,
    multiply,
    multiply_add,
    padded,
    quotient,
    splat,
    store,
    where_positive,
)
from swift.kernels.cpu.sparse_products import SparseProducts
from swift.kernels.cpu.thin_product import thin_product
from swift.kernels.interface import LEAST_MODEL, Products, Term
from swift.team import Team, in_threads
from swift.tensors import Columns

FULL_SHARE = 1 / 3
"""Nonzero columns this full are held whole, which takes at most 24 bytes for each nonzero."""
_LEAST_SIZE = 128
"""In shorter columns, the work for each column outweighs the products."""
_BLOCK_CELLS = 65_536
_BLOCK_COLUMNS = 1024
"""A block where no cell is reconstructed."""


def products(modes: Sequence[Columns], rank: int, team: Team) -> Products:
    """From the longest mode's whole columns if they are full enough, or else sparse. All workers choose alike."""
    mode = int(np.argmax([columns.size for columns in modes]))
    columns = modes[mode]
    spare = len(columns.rows) - FULL_SHARE * len(columns) * columns.size
    full = columns.size >= _LEAST_SIZE and team.add(spare) > 0
    return FullProducts(modes, mode, rank, team) if full else SparseProducts(modes, rank, team)


@compiled
def _weights(x: np.ndarray, m: np.ndarray, term: int, shift: float, z: np.ndarray) -> None:
    """Each cell's `term`. `z` may be `m`."""
    one, added, least = splat(x, 1), splat(x, shift), splat(x, -LEAST_MODEL)
    for i in range(0, x.size, BYTES // 8):
        amount, model = load(x, i), multiply_add(load(m, i), one, added)
        amount = where_positive(amount, one) if term == Term.BERNOULLI.value else amount
        ratio = quotient(amount, multiply(model, model) if term == Term.GAMMA.value else model)
        store(z, i, where_positive(multiply_add(model, one, least), ratio))


def _loss(x: np.ndarray, m: np.ndarray, z: np.ndarray, term: Term, shift: float) -> float:
    m += shift or LEAST_MODEL
    if term == Term.GAMMA:
        return float(np.vdot(z, m))
    return -float(np.vdot(x > 0 if term == Term.BERNOULLI else x, np.log(m, out=m)))


class FullProducts:
    """As `SparseProducts`, with every mode's product taken from the columns of one."""

    def __init__(self, modes: Sequence[Columns], mode: int, rank: int, team: Team) -> None:
        self._modes, self._mode, self._team, columns = modes, mode, team, modes[mode]
        count, width = len(columns), padded(columns.size, np.float64)
        self._x = aligned_zeros(count, width, np.float64)
        scipy.sparse.csr_array((columns.values, columns.rows, columns.starts), (count, width)).toarray(out=self._x)
        self._threads = team.thread_count(count * width * rank / 16)
        self._bounds = np.linspace(0, count, self._threads + 1).astype(int)
        step = max(6, _BLOCK_CELLS // width // 6 * 6)
        self._blocks = [[aligned_zeros(step, width, np.float64) for _ in "mz"] for _ in range(self._threads)]
        self._own = aligned_zeros(columns.size, padded(rank, np.float64), np.float64)
        self._own_t = aligned_zeros(rank, width, np.float64)
        self._h = aligned_zeros(count, self._own.shape[1], np.float64)
        """Each column's terms times its own mode's factor."""
        self._h_of_values = False
        others = [other for other in modes if other is not columns]
        self._owners = [
            scipy.sparse.csc_array((np.ones(count), rows - other.offset, np.arange(count + 1)), (other.size, count))
            for other, rows in zip(others, columns.anchors.T, strict=True)
        ]

    def product(
        self, mode: int, stack: np.ndarray, term: Term, *, shift: float = 0.0, with_loss: bool = False
    ) -> tuple[np.ndarray, float]:
        columns, rank = self._modes[self._mode], stack.shape[1]
        factor = stack[columns.offset : columns.offset + columns.size]
        if not np.array_equal(factor, self._own[:, :rank]):
            self._own[:, :rank], self._own_t[:, : columns.size], self._h_of_values = factor, factor.T, False
        rows, loss = [stack.take(anchors, axis=0) for anchors in columns.anchors.T], 0.0
        # Under squared error `h` does not depend on the other factors, so one pass serves all their updates.
        if mode == self._mode or term != Term.VALUE or not self._h_of_values:
            w = math.prod(rows[1:], start=rows[0])
            parts = in_threads(lambda n: self._pass(n, w, mode == self._mode, term, shift, with_loss), self._threads)
            loss = sum(part[1] for part in parts)
        if mode == self._mode:
            product = sum((part[0] for part in parts[1:]), parts[0][0])[:, : columns.size].T
        else:
            place, self._h_of_values = mode - (mode > self._mode), term == Term.VALUE
            product = self._owners[place] @ math.prod(rows[:place] + rows[place + 1 :], start=self._h[:, :rank])
        return self._team.total(np.ascontiguousarray(product)), self._team.add(loss) if with_loss else 0.0

    def _pass(
        self, thread: int, w: np.ndarray, own_mode: bool, term: Term, shift: float, with_loss: bool
    ) -> tuple[np.ndarray, float]:
        """Fills this thread's rows of `h`, or with `own_mode` returns its part of the product, transposed."""
        (begin, end), (m, z), rank = self._bounds[thread : thread + 2].tolist(), self._blocks[thread], w.shape[1]
        gradient, loss = aligned_zeros(rank * own_mode, self._x.shape[1], np.float64), 0.0
        step = _BLOCK_COLUMNS if term == Term.VALUE else len(m)
        for first in range(begin, end, step):
            terms = x = self._x[first : min(first + step, end)]
            if term != Term.VALUE:
                thin_product(w[first:], False, len(x), rank, self._own_t, m, False)
                _weights(x, m, term.value, shift, terms := z if with_loss else m)
                loss += _loss(x, m[: len(x)], z[: len(x)], term, shift) if with_loss else 0.0
            if own_mode:
                thin_product(w[first:], True, rank, len(x), terms, gradient, True)
            else:
                thin_product(terms, False, len(x), len(self._own), self._own, self._h[first:], False)
        return gradient, loss
