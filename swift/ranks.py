"""Which rank: how well each fits held-out cells, and how well its components come back with another seed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from swift.agreement import match_scores
from swift.errors import SwiftError
from swift.fitting import CostChoice, Factorisation, Fit, calibrate, on_scale
from swift.holding import zeros_to_hide
from swift.options import Options
from swift.registry import UNTUNED
from swift.team import Team
from swift.tensors import SparseTensor, as_tensor, unfold_all

RANKS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20)
_HELD_SHARE = 0.2
_FEWEST_NONZEROS = 50
_UNIFORM_SHARE = 0.01
_ERRORS = 2.0


@dataclass(frozen=True)
class Ranks:
    """A table with an entry for each rank, and its suggestion."""

    ranks: tuple[int, ...]
    fit: tuple[float, ...]
    """Of the best seed: nats gained over a uniform guess for each unit of held-out mass.

    For a model of squared error, the share of the held-out sum of squares that it explains.
    """
    error: tuple[float, ...]
    """The standard error of the gap between this fit and the best."""
    agreement: tuple[float, ...]
    """The mean likeness, from 0 to 1, of a component to its partner from another seed."""
    suggested: int
    """The lowest rank whose fit is within two standard errors of the best."""


def compare_ranks(
    data: Any,
    ranks: Iterable[int] = RANKS,
    options: Options | None = None,
    *,
    costs: Sequence[CostChoice] | None = None,
    seeds: int = 3,
    team: Team | None = None,
    progress: Callable[[int], None] | None = None,
) -> Ranks:
    """Fit each rank with several seeds to the same four fifths of the cells, and score it on the others.

    `options` are by default SWIFT's `UNTUNED` ones. `progress` is called with each rank as it begins.
    """
    tensor, options, team = as_tensor(data), options or Options(**UNTUNED), team or Team()
    tried = [replace(options, rank=rank) for rank in sorted(set(ranks))]
    if len(tried) < 2 or seeds < 2:
        raise SwiftError("there is nothing to compare: give two or more ranks, and two or more seeds")
    if stand_in := options.spec.unlabelled:
        raise SwiftError(f"ranks are compared without labels: choose {stand_in} in place of {options.model}")
    if tensor.nnz < _FEWEST_NONZEROS:
        raise SwiftError(f"{tensor.nnz} nonzeros are too few to hold some out: give {_FEWEST_NONZEROS} or more")
    training, held, hidden = _split(tensor, np.random.default_rng(options.seed))
    modes, gains, agreement = unfold_all(training), [], []
    for each in tried:
        if progress:
            progress(each.rank)
        models = []
        for seed in range(each.seed, each.seed + seeds):
            fit = Fit(modes, replace(each, seed=seed), costs=costs, team=team)
            while not fit.done:
                fit.step()
            models.append(calibrate(fit.result(), modes, team))
        gains.append(max((_gains(on_scale(model), held, hidden, tensor.missing) for model in models), key=np.sum))
        pairs = combinations((model.factors[1:] for model in models), 2)
        agreement.append(float(np.mean([match_scores(*pair) for pair in pairs])))
    fits = [float(gain.sum()) for gain in gains]
    errors = [float(np.std(gains[int(np.argmax(fits))] - gain) * math.sqrt(len(gain))) for gain in gains]
    close = [fit + _ERRORS * error >= max(fits) for fit, error in zip(fits, errors, strict=True)]
    found = tuple(int(each.rank) for each in tried)
    return Ranks(found, tuple(fits), tuple(errors), tuple(agreement), found[close.index(True)])


def _split(tensor: SparseTensor, random: np.random.Generator) -> tuple[SparseTensor, SparseTensor, np.ndarray | None]:
    """What is fitted, the held-out nonzeros, and the held-out zeros. Without those, held-out cells are fitted as 0."""
    out = random.permutation(tensor.nnz) < _HELD_SHARE * tensor.nnz
    held, rest = (SparseTensor(tensor.indices[part], tensor.values[part], tensor.shape) for part in (out, ~out))
    zeros = zeros_to_hide(tensor, _HELD_SHARE, random)
    hidden = tensor.missing if zeros is None else np.concatenate([tensor.missing, held.indices, zeros])
    return rest.hiding(hidden), held, zeros


def _gains(model: Factorisation, held: SparseTensor, zeros: np.ndarray | None, missing: np.ndarray) -> np.ndarray:
    """Each held-out nonzero's part of the fit, with an equal share of what the zeros take away."""
    x, m, power = held.values, model.reconstruct(held.indices), 1 + model.options.squared_error
    if zeros is None:
        moments = [factor.T @ factor if power == 2 else factor.sum(axis=0) for factor in model.factors]
        total = np.prod(moments, axis=0).sum() - np.sum(model.reconstruct(missing) ** power)
        count, odds = math.prod(model.shape) - len(missing), _HELD_SHARE / (1 - _HELD_SHARE)
        m, total = m * odds, total * odds**power
    else:
        count, total = len(x) + len(zeros), np.sum(m**power) + np.sum(model.reconstruct(zeros) ** power)
    if power == 2:
        return (x**2 - (x - m) ** 2 - (total - m @ m) / len(x)) / (x @ x)
    mean = x.sum() / count
    m = (1 - _UNIFORM_SHARE) * m + _UNIFORM_SHARE * mean
    total = (1 - _UNIFORM_SHARE) * total + _UNIFORM_SHARE * x.sum()
    return (x * np.log(m / mean) + x - m - (total - m.sum()) / len(x)) / x.sum()
