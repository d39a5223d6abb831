"""How near the content of all ids is to that of a few. Words and tags are weighed by the trained ids alone."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from geoselect.content import Content
from geoselect.rank.hops import powers, scaled

_COMMONEST, _FEW = 0.1, 50
"""A word says nothing if more than this share of the texts has it, and more than a few."""
_LEAD = 4.0
"""A word counts half where so many come before it."""
_MOST_NUMBERS = 8


def one_each(ids: np.ndarray, count: int) -> csr_array:
    """Weights [B, count] that choose one id in each row."""
    return csr_array((np.ones(len(ids), np.float32), ids, np.arange(len(ids) + 1)), (len(ids), count))


def mean_of(
    owners: np.ndarray, ids: np.ndarray, shape: tuple[int, int], weights: np.ndarray | None = None
) -> csr_array:
    """Weights that add up to 1 over each owner's ids."""
    rows = csr_array((np.ones(len(ids)) if weights is None else weights, (owners, ids)), shape, np.float32)
    return _rescaled(rows, powers(rows.sum(1), -1))


def _rescaled(rows: csr_array, factors: np.ndarray) -> csr_array:
    return scaled(rows, factors, np.ones(rows.shape[1], np.float32))


def _units(rows: csr_array) -> csr_array:
    return _rescaled(rows, powers(rows.power(2).sum(1), -0.5))


def best_of(table: Tensor, k: int, among: np.ndarray | None = None) -> np.ndarray:
    """The k best columns [B, k] of all or of some; -1 where the value is not above 0."""
    values, places = (table if among is None else table[:, among]).topk(
        min(k, table.shape[1] if among is None else len(among))
    )
    return np.where(values > 0, places if among is None else among[places], -1)


def in_turn(lists: list[np.ndarray], admitted: np.ndarray, k: int) -> np.ndarray:
    """The first k distinct ones of each list's first, each one's second, and so on. `admitted` is for all together."""
    order = np.argsort(np.concatenate([np.arange(each.shape[1]) for each in lists]), kind="stable")
    return first_distinct(np.where(admitted, np.hstack(lists), -1)[:, order], k)


def first_distinct(candidates: np.ndarray, k: int) -> np.ndarray:
    """Of each row, and then -1."""
    order = np.argsort(candidates, kind="stable")
    ascending, kept = np.take_along_axis(candidates, order, 1), np.empty_like(candidates)
    np.put_along_axis(kept, order, np.where(np.diff(ascending, prepend=-1) > 0, ascending, -1), 1)
    return np.take_along_axis(kept, np.argsort(kept < 0, kind="stable")[:, :k], 1)


class Nearness:
    """Each kind of nearness is a product of two tables with a row for each id.

    `text`, `words`, `names` and `tags` are cosines. `named` is the share of the other's name that stands in this id's
    description, and `naming` the reverse; `named_early` and `naming_early` weigh a description's first words most.
    """

    def __init__(self, content: Content, trained: np.ndarray) -> None:
        self.content = content
        self._trained = trained
        self.count = len(content)

    @cached_property
    def directions(self) -> Tensor:
        """The texts' vectors at length 1, from the trained ids' mean."""
        rows = self.content.directions()
        written = rows.any(1)
        if (written & self._trained).any():
            rows[written] -= rows[written & self._trained].mean(0)
        return torch.nn.functional.normalize(torch.from_numpy(rows))

    def _rarity(self, rows: csr_array, commonest: float) -> np.ndarray:
        counts, total = rows.T @ self._trained.astype(np.float32), np.count_nonzero(self._trained)
        return (np.log((total + 2) / (counts + 1)) * (counts <= max(_FEW, commonest * total))).astype(np.float32)

    @cached_property
    def _pairs(self) -> dict[str, tuple[csr_array, csr_array]]:
        """By kind: the table of the ids that ask, and the transposed one of the others."""
        content, ones = self.content, np.ones(self.count, np.float32)
        rarity = self._rarity(both := (content.names + content.words).sign(), _COMMONEST)
        words, names = (scaled(rows.sign(), ones, rarity) for rows in (both, content.names))
        shares, written = _rescaled(names, powers(names.sum(1), -1)), content.words.sign()
        early = csr_array((1 / (1 + (content.words.data - 1) / _LEAD), written.indices, written.indptr), written.shape)
        tags = _units(scaled(content.tags, ones, self._rarity(content.tags, 1)))
        pairs = {"words": (_units(words),) * 2, "names": (_units(names),) * 2, "tags": (tags, tags)}
        pairs |= {"named": (written, shares), "naming": (shares, written)}
        pairs |= {"named_early": (early, shares), "naming_early": (shares, early)}
        for rows in (words, shares):
            rows.eliminate_zeros()
        return {kind: (left, csr_array(right.T)) for kind, (left, right) in pairs.items() if left.nnz and right.nnz}

    @cached_property
    def kinds(self) -> list[str]:
        """Those that this content has."""
        has = {"text": self.content.vectors.shape[1], "tags": len(self.content.tag_names)}
        return [kind for kind in ("text", *self._pairs) if has.get(kind, True)]

    def table(self, kind: str, weights: csr_array) -> Tensor:
        """[B, ids]: the nearness of every id to each row's weighted ids."""
        if kind == "text":
            return self._mean_direction(weights) @ self.directions.T
        left, right = self._pairs[kind]
        return torch.from_numpy((weights @ left @ right).astype(np.float32, copy=False).toarray())

    def _mean_direction(self, weights: csr_array) -> Tensor:
        return torch.nn.functional.normalize(torch.from_numpy(weights @ self.directions.numpy()))

    def at(self, kind: str, weights: csr_array, candidates: np.ndarray) -> np.ndarray:
        """The candidates' columns of the `table`."""
        listed = candidates.clip(0)
        if kind == "text":
            return (self.directions[listed] @ self._mean_direction(weights)[..., None])[..., 0].numpy()
        return np.take_along_axis(self.table(kind, weights).numpy(), listed, 1)

    def nearest(self, kind: str, weights: csr_array, candidates: np.ndarray) -> np.ndarray:
        """Each candidate's highest nearness to a single one of its row's ids, times that id's weight."""
        found, listed = np.zeros(candidates.shape, np.float32), candidates.clip(0)
        owners = np.arange(len(listed)).repeat(np.diff(weights.indptr))
        for start in range(0, len(owners), 256):
            some = slice(start, start + 256)
            values = self.at(kind, one_each(weights.indices[some], self.count), listed[owners[some]])
            firsts = np.flatnonzero(np.diff(owners[some], prepend=-1))
            rows = owners[some][firsts]
            found[rows] = np.maximum(found[rows], np.maximum.reduceat(values * weights.data[some, None], firsts))
        return found

    def numbers(self, weights: csr_array, candidates: np.ndarray) -> dict[str, np.ndarray]:
        """The candidates' first numbers, and how far each is from the mean of its row's ids."""
        columns = dict[str, np.ndarray]()
        for place, values in enumerate(self.content.numbers.T[:_MOST_NUMBERS]):
            given = weights @ np.isfinite(values)
            usual = (weights @ np.nan_to_num(values)) / np.where(given > 0, given, np.nan)
            gap = values[candidates] - usual[:, None]
            columns |= {f"number{place}": values[candidates], f"gap{place}": gap, f"distance{place}": np.abs(gap)}
        return columns

    def shared_tags(self, one: int, other: int) -> list[str]:
        """The rarest first."""
        tags = self.content.tags
        both = np.intersect1d(*(tags.indices[slice(*tags.indptr[each : each + 2])] for each in (one, other)))
        holders = np.diff(self._pairs["tags"][1].indptr)[both] if len(both) else both
        return [self.content.tag_names[tag] for tag in both[np.argsort(holders, kind="stable")]]

    def likeness(self, ids: np.ndarray) -> Tensor:
        """[B, ids]: the mean of the cosines, or minus the distance where there are only numbers."""
        if kinds := [kind for kind in ("text", "tags") if kind in self.kinds] or self.kinds[:1]:
            return torch.stack([self.table(kind, one_each(ids, self.count)) for kind in kinds]).mean(0)
        numbers = torch.from_numpy(np.nan_to_num(self.content.numbers))
        return -torch.cdist(numbers[ids], numbers)
