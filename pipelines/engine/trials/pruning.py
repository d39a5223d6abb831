"""Successive halving: at epochs 2, 4, 8, ... a trial must be no worse than the median of those before it.

A trial prunes itself, against bars that the driver stores. Stopping it from outside, as Tune's schedulers do, would
cost a round trip an epoch, and can leave the workers of a nested Ray Train running.
"""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator

_LEAST_RIVALS = 4
_WARM_UP_SHARE = 1 / 16

Curve = Iterable[tuple[int, float]]
"""Each validated epoch with its value of the objective."""


def rungs(curve: Curve) -> Iterator[tuple[int, int, float]]:
    """Where a curve passes a power of two: that power, the epoch, and the best value up to it.

    A first validation is no rung: it says little, and for a task that validates only at the end it is the end.
    """
    best, passed = -float("inf"), None
    for epoch, value in curve:
        best, rung = max(best, value), 1 << (epoch.bit_length() - 1)
        if passed is not None and rung > passed:
            yield rung, epoch, best
        passed = rung


def rung_now(curve: Curve, epoch: int, epochs: int) -> tuple[int, float] | None:
    """The rung and the best value, if a trial of at most `epochs` may be pruned at `epoch`."""
    if not epochs * _WARM_UP_SHARE <= epoch < epochs:
        return None
    return next(((rung, best) for rung, at, best in rungs(curve) if at == epoch), None)


class Bars:
    def __init__(self) -> None:
        self._values: dict[int, list[float]] = defaultdict(list)

    def add(self, curve: Curve) -> None:
        for rung, _, best in rungs(curve):
            self._values[rung].append(best)

    def medians(self) -> dict[str, float]:
        """Keyed by text, as JSON is."""
        return {str(rung): statistics.median(v) for rung, v in self._values.items() if len(v) >= _LEAST_RIVALS}
