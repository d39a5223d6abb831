"""From rows of scores to ranks and to the best candidates, leaving out what is known."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from geoselect.errors import Diverged, InputError
from geoselect.kernels.portable import Kernels

SCORE_BYTES = 48 << 20
"""The default size of one chunk's rows of scores."""
_REUSED_BYTES = 30 << 20
"""glibc maps anything over 32 MB anew each time, whose page faults take a fifth of a small model's evaluation."""
ROUNDING = 2e-6
"""Products of different shapes round differently, which must not put an answer ahead of the rows that equal its own."""


class Listed(NamedTuple):
    """Some candidates [B, S] of each query, the best first. An empty place has -1 and minus infinity."""

    codes: np.ndarray
    scores: np.ndarray


def are_among(candidates: np.ndarray, owners: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Which of the candidates [B, S] are among the `members` that their row owns."""
    return np.isin((np.arange(len(candidates))[:, None] << 32) + candidates, (owners << 32) + members)


def spans(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each place within the spans of an array: its span's number, and the place."""
    owners = np.arange(len(starts)).repeat(lengths)
    return owners, np.arange(len(owners)) + (starts - lengths.cumsum() + lengths)[owners]


class Known:
    """For each key (a query or a user), the candidates that are known to go with it."""

    def __init__(self, keys: np.ndarray, candidates: np.ndarray) -> None:
        order = np.argsort(keys, kind="stable")
        self._keys, self._candidates = keys[order], candidates[order]

    def pairs(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every (place in `keys`, known candidate)."""
        starts = np.searchsorted(self._keys, keys)
        owners, places = spans(starts, np.searchsorted(self._keys, keys, "right") - starts)
        return owners, self._candidates[places]

    def holds(self, keys: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Which of the keys' candidates [B, S] are known."""
        return are_among(candidates, *self.pairs(keys))

    def hide(self, scores: Tensor, keys: np.ndarray, first: int = 0) -> None:
        """Set the known candidates in the keys' rows of `scores`, which begin at candidate `first`, to -infinity."""
        hide(scores, *self.pairs(keys), first)


def hide(scores: Tensor, rows: np.ndarray, candidates: np.ndarray, first: int = 0) -> None:
    inside = (candidates >= first) & (candidates < first + scores.shape[1])
    at = rows[inside], candidates[inside] - first
    if scores.is_cpu and not scores.requires_grad:
        scores.numpy()[at] = -np.inf
    else:
        scores[tuple(torch.as_tensor(x, device=scores.device).long() for x in at)] = -torch.inf


def chunks(rows: int, candidates: int, size: int | None) -> Iterator[slice]:
    """Runs of `size` rows; by default up to 512 within SCORE_BYTES, or within _REUSED_BYTES if that holds 128."""
    if size is None:
        room = _REUSED_BYTES if 4 * 128 * candidates <= _REUSED_BYTES else SCORE_BYTES
        size = min(max(1, room // (4 * candidates)), 512)
    if size < 1:
        raise InputError(f"chunk={size} is not allowed: use 1 or more")
    return (slice(start, start + size) for start in range(0, rows, size))


def require_finite(scores: Tensor) -> Tensor:
    """The scores, if all are finite. Comparisons with NaN are false, which would rank a diverged model first."""
    if not scores.sum(1).isfinite().all():
        raise Diverged("the model gives scores that are not finite numbers: lower lr or scale")
    return scores


def mean_ranks(kernels: Kernels, scores: Tensor, answers: np.ndarray, known: Known, keys: np.ndarray) -> np.ndarray:
    """The rank [B] of each answer in its row of scores [B, M], which is overwritten.

    Known candidates other than the answer do not count, and equal scores share their mean rank.
    """
    column = torch.as_tensor(answers, device=scores.device)[:, None]
    own = require_finite(scores).gather(1, column)
    known.hide(scores, keys)
    scores.scatter_(1, column, own)
    # A rival adds 1, 1/2 or 0 to the rank as the sign of its lead is 1, 0 or -1.
    return (kernels.leads(scores, own) + scores.shape[1] + 1) / 2


def listed_ranks(candidates: np.ndarray, rivals: np.ndarray, answers: np.ndarray, catalogue: int) -> np.ndarray:
    """Each answer's rank among the `rivals` on its list [B, S]. All that a list leaves out share their mean rank."""
    ranks, rivals = np.full(len(answers), (candidates.shape[1] + 1 + catalogue) / 2), rivals & (candidates >= 0)
    rows, places = np.nonzero(candidates == answers[:, None])
    ranks[rows] = 1 + (rivals.cumsum(1) - rivals)[rows, places]
    return ranks


def best(scores: Tensor, n: int, first: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The n best candidates of each row and their scores, both [B, min(n, M)]. Equal scores come in order of code.

    Where too few are left after hiding, the rest have candidate -1 and score minus infinity.
    """
    if n < 1:
        raise InputError(f"n={n} is not allowed: ask for 1 or more")
    n = min(n, scores.shape[1])
    values, found = scores.topk(min(n + 1, scores.shape[1]))
    tops, places = values.cpu().numpy(), found.cpu().numpy()
    if len(tied := np.flatnonzero((tops[:, 1:] == tops[:, :-1]).any(1))):
        places[tied] = scores[tied].argsort(dim=1, descending=True, stable=True)[:, : places.shape[1]].cpu().numpy()
    return np.where(tops == -np.inf, -1, places + first)[:, :n], tops[:, :n]


def best_of(lists: Sequence[tuple[np.ndarray, np.ndarray]], n: int) -> tuple[np.ndarray, np.ndarray]:
    """`best` of all candidates, from that of runs of them in their order."""
    if len(lists) == 1:
        return lists[0]
    found, values = (np.hstack(each) for each in zip(*lists, strict=True))
    order = np.argsort(-values, axis=1, kind="stable")[:, :n]
    return np.take_along_axis(found, order, 1), np.take_along_axis(values, order, 1)
