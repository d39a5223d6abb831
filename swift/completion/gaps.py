"""The shape of a tensor with gaps: its periods, and further cells that are hidden as its gaps are. NaN is a gap."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import scipy.ndimage

_SHORTEST_PERIOD, _FEWEST_PERIODS, _LEAST_ECHO = 4, 3, 0.4
_STICKY = 0.15
"""Gaps run along a mode if a gap raises the chance of the next cell's being one by this share of the way to 1."""
_MOST_ROUNDS = 500


def _period(x: np.ndarray, mode: int) -> int:
    """Of the slices' means: the first peak of their autocorrelation that is nearly the highest, or 0."""
    size, others = x.shape[mode], tuple(other for other in range(x.ndim) if other != mode)
    counts = np.isfinite(x).sum(others)
    means = np.nansum(x, others, np.float64) / counts.clip(1)
    apart = (means - means[counts > 0].mean()) * (counts > 0)
    if size < _SHORTEST_PERIOD * _FEWEST_PERIODS or not apart.any():
        return 0
    sums, pairs = (np.fft.irfft(np.abs(np.fft.rfft(each, 2 * size)) ** 2) for each in (apart, counts > 0))
    echo = (sums / pairs.clip(1) / (sums[0] / pairs[0]))[: size // _FEWEST_PERIODS + 2]
    lags = np.arange(_SHORTEST_PERIOD, len(echo) - 1)
    rise = echo[lags] - np.minimum.accumulate(echo)[lags].clip(0)
    peaks = lags[(echo[lags] > echo[lags - 1]) & (echo[lags] >= echo[lags + 1]) & (rise > _LEAST_ECHO)]
    peaks = peaks[echo[peaks] > 4 / math.sqrt(size)]
    return int(peaks[echo[peaks] >= 0.6 * echo[peaks].max()][0]) if len(peaks) else 0


@dataclass(frozen=True)
class Folding:
    """A tensor's longest periodic mode as two: such as hours, as days and the hours of a day."""

    shape: tuple[int, ...]
    mode: int = 0
    period: int = 0
    """0 if no mode has one."""

    @classmethod
    def of(cls, x: np.ndarray) -> Folding:
        found = [(size, mode, period) for mode, size in enumerate(x.shape) if (period := _period(x, mode))]
        return cls(x.shape, *max(found)[1:]) if found else cls(x.shape)

    def folded(self, x: np.ndarray, padding: float = np.nan) -> np.ndarray:
        if not self.period:
            return x
        ends = [(0, -size % self.period * (mode == self.mode)) for mode, size in enumerate(self.shape)]
        before, after = self.shape[: self.mode], self.shape[self.mode + 1 :]
        return np.pad(x, ends, constant_values=padding).reshape(*before, -1, self.period, *after)

    def unfolded(self, x: np.ndarray) -> np.ndarray:
        if not self.period:
            return x
        whole = x.reshape(*self.shape[: self.mode], -1, *self.shape[self.mode + 1 :])
        return whole[tuple(map(slice, self.shape))]


def _blocks(gaps: np.ndarray) -> np.ndarray:
    """A number from 1 for each gap, in sorted order. Gaps that run on along some modes share theirs."""
    share, touching = gaps.mean(), np.zeros((3,) * gaps.ndim, bool)
    for mode in range(gaps.ndim):
        along = np.moveaxis(gaps, mode, 0)
        goes_on = np.count_nonzero(along[1:] & along[:-1]) / max(1, int(along[:-1].sum()))
        line: list[int | slice] = [1] * gaps.ndim
        line[mode] = slice(None) if goes_on - share > _STICKY * (1 - share) else 1
        touching[tuple(line)] = True
    return scipy.ndimage.label(gaps, touching)[0][gaps]


def hidden_like(gaps: np.ndarray, known: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """About `count` of the `known` cells, as a number from 1 for each block of them and 0 elsewhere.

    They are some of the `gaps`, moved elsewhere. Where those are too few or too large for that, they are single cells.
    """
    chosen, taken = np.zeros(gaps.shape, np.int64), 0
    cells, blocks = np.argwhere(gaps), _blocks(gaps)
    sizes = np.bincount(blocks, minlength=1)
    fits = np.flatnonzero((sizes > 0) & (sizes <= 2 * count))
    for turn in range(_MOST_ROUNDS if sizes.max() > 1 and len(fits) else 0):
        some = random.permutation(fits)
        some = some[: 1 + np.searchsorted(sizes[some].cumsum(), min(count - taken, count / 4))]
        own = np.isin(blocks, some)
        # A mode along which nothing moves keeps a block's place in the day.
        moves = random.integers(gaps.shape) * (np.arange(gaps.ndim) == random.integers(gaps.ndim))
        moved = tuple(((cells[own] + moves) % gaps.shape).T)
        free = known[moved] & (chosen[moved] == 0)
        whole = np.bincount(blocks[own], free, len(sizes)) >= 0.5 * sizes
        free &= whole[blocks[own]]
        chosen[tuple(index[free] for index in moved)] = blocks[own][free] + turn * len(sizes)
        if (taken := taken + int(free.sum())) >= count:
            return chosen
    if 4 * taken < count:
        singles = random.permutation(np.flatnonzero(known & (chosen == 0)))[: count - taken]
        chosen.flat[singles] = chosen.max() + 1 + np.arange(len(singles))
    return chosen
