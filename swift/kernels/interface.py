"""All that a solver may ask of a device, and the records that the devices' kernels share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from swift.costs import Cost
from swift.options import Options
from swift.team import Team
from swift.tensors import Columns

NEGLIGIBLE = {"float32": 1e-15, "float64": 1e-140}
"""Shares below this are flushed to zero, so that the product of two is never a slow denormal."""
LEAST_MODEL = 1e-150
"""A cell that the model gives less has no say in a product."""


class Span(NamedTuple):
    """Part of a mode's `Columns`, from the column `first`, as numba takes it. `rows` and `values` are not cut."""

    first: int
    size: int
    offset: int
    anchors: np.ndarray
    starts: np.ndarray
    rows: np.ndarray
    values: np.ndarray


def spans(columns: Columns, count: int, column_work: float) -> list[Span]:
    """`count` spans of equal work, when a column costs as much as `column_work` nonzeros. Some may be empty."""
    anchors, starts = columns.anchors, columns.starts
    work = starts + column_work * np.arange(len(starts))
    return [
        Span(a, columns.size, columns.offset, anchors[a:b], starts[a : b + 1], columns.rows, columns.values)
        for a, b in pairwise(np.searchsorted(work, np.linspace(0, work[-1], count + 1)).tolist())
    ]


class Sinkhorn(NamedTuple):
    """One mode's sweeps. `kernel[j]` is column j of `K`, and `v` the warm scalings, which a pass advances."""

    kernel: np.ndarray
    v: np.ndarray
    phi: float
    sweeps: int


class Transport(Protocol):
    """SWIFT's pass over one worker's columns. Its arrays are numpy's or torch's, so use only what both offer."""

    name: str
    """What runs it: `numba`, `triton` or `torch`."""
    scalings: list[Any]
    """Each mode's warm `v`, which carries over from step to step and is changed in place."""

    def upload(self, array: Any) -> Any:
        """An array on the device. A scipy sparse matrix then offers `T`, and `@` with a dense one."""

    def download(self, array: Any) -> np.ndarray: ...
    def statistics(self, stack: Any) -> Any:
        """`A_m * MTTKRP_m(sum over n of Delta_n / Xh)` for every mode m, stacked like the factors."""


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


class Products(Protocol):
    """The baselines' pass over one worker's columns."""

    def product(
        self, mode: int, stack: np.ndarray, term: Term, *, shift: float = 0.0, with_loss: bool = False
    ) -> tuple[np.ndarray, float]:
        """A mode's unfolding, mapped cell by cell, times the Khatri-Rao product of the other factors (size x rank).

        It comes with the nonzeros' part of the loss. Both are summed over all workers.
        """


class Kernels(NamedTuple):
    """How one device lays out a worker's columns for each pass."""

    transport: Callable[[Sequence[Columns], Sequence[Cost | None], Options, Team], Transport]
    products: Callable[[Sequence[Columns], int, Team], Products]
