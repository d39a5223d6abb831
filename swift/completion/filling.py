"""Every gap's expected value, with a 90% interval."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from swift.completion.experts import DenseCp, group_means, kriged, neighbourhoods
from swift.completion.gaps import Folding, hidden_like
from swift.errors import SwiftError
from swift.tensors import SparseTensor, as_tensor

MOST_CELLS, FEWEST_KNOWN = 20_000_000, 200
COVERAGE = 0.9
_EXPERTS = ((4, 0.3, 1.0, 1), (12, 0.2, 2.0, 1), (48, 0.1, 4.0, 1), (16, 0.2, 1.0, 2))
"""Each is CP of a rank and a ridge, and a Gaussian process on its misfit with so much noise, on a power of the roots.
The last sees the values themselves, which suits the largest cells."""
_STEPS, _WARM_STEPS = 60, 15
_TAUGHT_SHARE, _MOST_TAUGHT = 0.12, 120_000
_CELLS_PER_WEIGHT = 4
_AT_ONCE = 1 << 18


def dense(tensor: SparseTensor) -> np.ndarray:
    """In float32, with NaN for a gap."""
    if np.prod(tensor.shape, dtype=float) > MOST_CELLS:
        raise SwiftError(f"completion holds every cell, and takes {MOST_CELLS:,} at most: factorise with cp-hals")
    indices, values = tensor.entries()
    x = np.zeros(tensor.shape, np.float32)
    x[tuple(indices.T)] = values
    return x


def baseline(x: np.ndarray) -> np.ndarray:
    """Every cell's group mean, with a periodic mode folded."""
    folding = Folding.of(x)
    return folding.unfolded(group_means(folding.folded(x)))


def with_interval(expected: np.ndarray, typical: float) -> np.ndarray:
    """[n, 3] for a model that says nothing of its errors, which are taken to grow as a count's do."""
    reach = np.sqrt(typical * (expected.clip(0) + typical / 20))
    return np.stack([expected, expected - reach, expected + reach], 1)


def widening(estimates: np.ndarray, values: np.ndarray) -> float:
    """By which the intervals of estimates [n, 3] hold `COVERAGE` of held-out values: split conformal prediction."""
    expected, low, high = estimates.T
    needed = np.abs(values - expected) / np.where(values < expected, expected - low, high - expected).clip(1e-30)
    return float(np.quantile(needed, min(1, COVERAGE * (1 + 1 / len(needed))), method="higher"))


def widened(estimates: np.ndarray, factor: float) -> np.ndarray:
    return (estimates[:, :1] + (estimates - estimates[:, :1]) * [1, factor, factor]).clip(0)


class Completion:
    """Learns from a dense tensor how to fill its gaps. The experts work on square roots, which even out the noise.

    Some known cells are hidden as the real `gaps` are. The learner sees what the experts make of those without them.
    """

    def __init__(self, x: np.ndarray, gaps: np.ndarray, seed: int = 0) -> None:
        from swift.completion.learner import corrector

        known, random = np.isfinite(x), np.random.default_rng(seed)
        if (count := int(known.sum())) < FEWEST_KNOWN:
            raise SwiftError(f"completion needs {FEWEST_KNOWN} known cells, and has {count}: factorise with cp-hals")
        self._folding, self._unit = Folding.of(x), float(np.nanmean(x)) or 1.0
        blocks = hidden_like(gaps, known, min(round(_TAUGHT_SHARE * count), _MOST_TAUGHT), random)
        rest = np.where(blocks > 0, np.nan, x)
        start, most = np.sqrt(baseline(rest) / self._unit), max(1, count // (_CELLS_PER_WEIGHT * sum(x.shape)))
        self._experts = [DenseCp(start**power, min(rank, most), random) for rank, *_, power in _EXPERTS]
        # A block lies on one side of the learner's own split.
        places = np.flatnonzero(blocks)
        places = places[np.argsort(random.permutation(blocks.max() + 1)[blocks.flat[places]], kind="stable")]
        features, expected, scale = self._view(rest, _STEPS)(places)
        errors = (x.flat[places] / np.float32(self._unit) - expected) / scale
        self._size = float(np.sqrt(np.mean(errors**2))) or 1.0
        self._correct = corrector(features, errors / np.float32(self._size), scale, seed)

    def _view(self, x: np.ndarray, steps: int) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """From places among all cells to their features, the experts' estimate, and the scale of its error."""
        folding, roots = self._folding, np.sqrt(x / np.float32(self._unit))
        z, plain, corrected = folding.folded(roots), [], []
        for expert, (_, ridge, noise, power) in zip(self._experts, _EXPERTS, strict=True):
            fitted = folding.folded(expert.fit(roots**power, ridge, steps), 0)
            plain.append(fitted.clip(0) ** (1 / power))
            corrected.append((fitted + kriged(z**power - fitted, noise)).clip(0) ** (1 / power))
        root = np.mean(corrected, 0)
        planes = [each - root for each in (*plain, *corrected, np.sqrt(group_means(z**2)))]
        planes += [root, np.log(root + 0.05), np.std(corrected, 0), *neighbourhoods(z - plain[1])]
        flat, folded_places = root.ravel(), folding.unfolded(np.arange(z.size, dtype=np.int32).reshape(z.shape)).ravel()

        def at(places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            own = folded_places[places]
            cells = np.unravel_index(own, z.shape)
            features = np.stack([np.broadcast_to(plane, z.shape)[cells] for plane in planes], 1, dtype=np.float32)
            return features, flat[own] ** 2, flat[own] + np.float32(0.2)

        return at

    def estimates(self, x: np.ndarray, places: np.ndarray) -> np.ndarray:
        """[n, 3]: `expected`, `low` and `high` of some gaps of `x`, which may know more cells than it learned from."""
        at, parts = self._view(x, _WARM_STEPS), []
        for some in np.split(places, range(_AT_ONCE, len(places), _AT_ONCE)):
            features, expected, scale = at(some)
            shift, below, above = self._correct(features).T * scale * self._size
            expected = (expected + shift).clip(0)
            parts.append(np.stack([expected, expected - below, expected + above], 1))
        return np.concatenate(parts) * self._unit


def complete(data: Any, *, seed: int = 0) -> np.ndarray:
    """Three arrays of the data's shape: `expected`, `low` and `high`. A known cell has its own value in all.

    `data` is anything that `as_tensor` takes. The intervals are set to hold 90% of some known cells that are hidden.
    """
    x = dense(as_tensor(data))
    gaps = np.isnan(x)
    held = np.flatnonzero(hidden_like(gaps, ~gaps, max(1, int((~gaps).sum()) // 20), np.random.default_rng([seed, 1])))
    rest, filled = x.copy(), np.stack([x] * 3)
    rest.flat[held] = np.nan
    model = Completion(rest, gaps, seed)
    factor = widening(model.estimates(rest, held), x.flat[held])
    filled[:, gaps] = widened(model.estimates(x, np.flatnonzero(gaps)), factor).T
    return filled
