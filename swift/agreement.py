"""How well the components of one fit come back in another."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment


def match_scores(factors: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> np.ndarray:
    """For each component of `factors`, its likeness from 0 to 1 to its partner among the `others`.

    Likeness is the product over the modes of the columns' absolute cosines, so order, scale and sign do not count.
    Partners are one to one, with the largest sum of likenesses.
    """
    likeness = np.prod(
        [np.abs(_unit(own).T @ _unit(other)) for own, other in zip(factors, others, strict=True)], axis=0
    )
    return likeness[linear_sum_assignment(likeness, maximize=True)].clip(0, 1)


def chance_score(factors: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> float:
    """The mean score once each mode's indices are shuffled. Flat columns are alike whatever they mean."""
    random = np.random.default_rng(0)
    return float(np.mean([match_scores(factors, [random.permutation(f) for f in others]) for _ in range(5)]))


def _unit(factor: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(factor.astype(float), axis=0)
    return factor / np.where(lengths > 0, lengths, 1)
