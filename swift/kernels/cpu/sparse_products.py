"""The pass over the nonzeros that all the baselines share."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from swift.kernels.cpu.lanes import (
    BYTES,
    aligned_zeros,
    compiled,
    load,
    multiply,
    multiply_add,
    padded,
    splat,
    store,
    total,
)
from swift.team import Team, divide, in_threads
from swift.tensors import Columns

LEAST_MODEL = 1e-150
"""A cell that the model gives less has no say in a product."""
_LANES = BYTES // 8


class Term(IntEnum):
    """What a nonzero x with reconstruction m contributes to the product, and to the loss."""

    VALUE = 0
    """x; nothing."""
    POISSON = 1
    """x / m; -x log m."""
    BERNOULLI = 2
    """1 / m; -log m."""
    GAMMA = 3
    """x / (m + shift)^2; x / (m + shift)."""


@compiled
def _pass(
    anchors: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    x: np.ndarray,
    stack: np.ndarray,
    offset: int,
    term: int,
    shift: float,
    with_loss: bool,
    w: np.ndarray,
    m: np.ndarray,
    z: np.ndarray,
    out: np.ndarray,
) -> float:
    width, loss = stack.shape[1], 0.0
    for c in range(len(anchors)):
        for r in range(0, width, _LANES):
            product = load(stack, anchors[c, 0] * width + r)
            for other in range(1, anchors.shape[1]):
                product = multiply(product, load(stack, anchors[c, other] * width + r))
            store(w, r, product)
        own, values = rows[starts[c] : starts[c + 1]], x[starts[c] : starts[c + 1]]
        if term != Term.VALUE.value:
            for j in range(len(own)):
                sums, at = splat(w, 0), (offset + own[j]) * width
                for r in range(0, width, _LANES):
                    sums = multiply_add(load(stack, at + r), load(w, r), sums)
                m[j] = total(sums) + shift
            for j in range(len(own)):
                amount = 1.0 if term == Term.BERNOULLI.value else values[j]
                z[j] = amount / (m[j] * m[j] if term == Term.GAMMA.value else m[j]) if m[j] > LEAST_MODEL else 0.0
            for j in range(len(own) if with_loss else 0):
                if term == Term.GAMMA.value:
                    loss += z[j] * m[j]
                else:
                    loss -= (1.0 if term == Term.BERNOULLI.value else values[j]) * np.log(max(m[j], LEAST_MODEL))
        for j in range(len(own)):
            at, weight = own[j] * width, splat(w, values[j] if term == Term.VALUE.value else z[j])
            for r in range(0, width, _LANES):
                store(out, at + r, multiply_add(load(w, r), weight, load(out, at + r)))
    return loss


class SparseColumns:
    """Each mode's product from the nonzeros of its own unfolding."""

    def __init__(self, modes: Sequence[Columns], rank: int, team: Team) -> None:
        self._modes, self._team = modes, team
        self._threads = team.thread_count(len(modes[0].rows) * rank / 4)
        self._bounds = [divide(columns, self._threads, 1) for columns in modes]
        self._padded = aligned_zeros(sum(columns.size for columns in modes), padded(rank, np.float64), np.float64)

    def product(
        self, mode: int, stack: np.ndarray, term: Term, *, shift: float = 0.0, with_loss: bool = False
    ) -> tuple[np.ndarray, float]:
        """A mode's unfolding, mapped cell by cell, times the Khatri-Rao product of the other factors (size x rank).

        It comes with the nonzeros' part of the loss. Both are summed over all workers.
        """
        columns, rank, width = self._modes[mode], stack.shape[1], self._padded.shape[1]
        self._padded[:, :rank] = stack

        def job(thread: int) -> tuple[np.ndarray, float]:
            first, last = self._bounds[mode][thread : thread + 2]
            part = columns.anchors[first:last], columns.starts[first : last + 1], columns.rows, columns.values
            out = aligned_zeros(columns.size, width, np.float64)
            scratch = np.empty(width), np.empty(columns.size), np.empty(columns.size)
            return out, _pass(*part, self._padded, columns.offset, term.value, shift, with_loss, *scratch, out)

        products, losses = zip(*in_threads(job, self._threads), strict=True)
        product = self._team.total(np.ascontiguousarray(sum(products[1:], products[0])[:, :rank]))
        return product, self._team.add(sum(losses)) if with_loss else 0.0
