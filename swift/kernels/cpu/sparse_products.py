"""The baselines' pass over the nonzeros alone."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from swift.kernels.cpu.compiling import compiled
from swift.kernels.cpu.lanes import BYTES, aligned_zeros, load, multiply, multiply_add, padded, splat, store, total
from swift.kernels.interface import LEAST_MODEL, Span, Term, spans
from swift.team import Team, in_threads
from swift.tensors import Columns

_LANES = BYTES // 8


@compiled
def _sparse_pass(
    span: Span, stack: np.ndarray, term: int, shift: float, with_loss: bool, scratch: np.ndarray, out: np.ndarray
) -> float:
    """`scratch` has three rows, each as long as the longer of a column and a row of `stack`."""
    anchors, starts, rows, x, offset = span.anchors, span.starts, span.rows, span.values, span.offset
    w, m, z = scratch[0], scratch[1], scratch[2]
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


class SparseProducts:
    """Each mode's product from the nonzeros of its own unfolding."""

    def __init__(self, modes: Sequence[Columns], rank: int, team: Team) -> None:
        self._modes, self._team = modes, team
        self._threads = team.thread_count(len(modes[0].rows) * rank / 4)
        self._spans = [spans(columns, self._threads, 1) for columns in modes]
        self._padded = aligned_zeros(sum(columns.size for columns in modes), padded(rank, np.float64), np.float64)

    def product(
        self, mode: int, stack: np.ndarray, term: Term, *, shift: float = 0.0, with_loss: bool = False
    ) -> tuple[np.ndarray, float]:
        columns, rank, width = self._modes[mode], stack.shape[1], self._padded.shape[1]
        self._padded[:, :rank] = stack

        def job(thread: int) -> tuple[np.ndarray, float]:
            out = aligned_zeros(columns.size, width, np.float64)
            span, scratch = self._spans[mode][thread], np.empty((3, max(width, columns.size)))
            return out, _sparse_pass(span, self._padded, term.value, shift, with_loss, scratch, out)

        products, losses = zip(*in_threads(job, self._threads), strict=True)
        product = self._team.total(np.ascontiguousarray(sum(products[1:], products[0])[:, :rank]))
        return product, self._team.add(sum(losses)) if with_loss else 0.0
