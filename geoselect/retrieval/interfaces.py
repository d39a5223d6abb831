"""The parts of a retrieval pipeline. B is a number of queries, and S the places of a shortlist.

A list of candidates is an array of their codes, with -1 for an empty place.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from geoselect.content import HIDDEN_SHARE, Content
from geoselect.ranking import SCORE_BYTES, are_among, chunks, require_finite
from geoselect.retrieval.nearness import Nearness, first_distinct
from geoselect.spaces import UNSEEN_BIAS

Columns = Mapping[str, np.ndarray | Tensor]
"""Features by name. Each broadcasts to [B, S]. NaN is for what is not known, and counts as the mean."""
BATCH = 256
_NOWHERE = np.zeros((1, 1), bool)
T = TypeVar("T")
D = TypeVar("D", bound="Dataset")


@dataclass(frozen=True, eq=False)
class Queries:
    """A batch: who asks, and under which relation. A user asks for items under relation 0."""

    subjects: np.ndarray
    relations: np.ndarray
    _computed: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @staticmethod
    def of(events: np.ndarray) -> Queries:
        """From rows that begin with a subject and a relation."""
        return Queries(events[:, 0].copy(), events[:, 1].copy())

    def __len__(self) -> int:
        return len(self.subjects)

    def __getitem__(self, some: slice | np.ndarray) -> Queries:
        return Queries(self.subjects[some], self.relations[some])

    def distinct(self) -> tuple[Queries, np.ndarray]:
        """The different queries, by relation since those of one share work; and the place of each among them."""
        pairs, places = np.unique(np.stack([self.relations, self.subjects], 1), axis=0, return_inverse=True)
        return Queries.of(pairs[:, ::-1]), places.ravel()

    def events(self, answers: np.ndarray) -> np.ndarray:
        """[B, J, 3]: the subject, the relation and each of the answers [B, J]."""
        return np.stack(np.broadcast_arrays(self.subjects[:, None], self.relations[:, None], answers), -1)

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Work that several parts need for this batch. It is let go with the batch."""
        if key not in self._computed:
            self._computed[key] = compute()
        return self._computed[key]


class Dataset(ABC):
    """A task's training data, indexed. It holds no test data."""

    catalogue: int
    relations: int
    """How many candidates there are, and how many kinds of query."""
    evidence: frozenset[str]
    """The kinds that the settings ask for and the data has."""
    popularity: np.ndarray
    """[catalogue]: training events. A candidate without any is retrieved only if it is `cold`."""
    content: Content | None = None
    """Of the catalogue, if it is evidence."""
    subjects_are_candidates: ClassVar[bool] = False
    """Whether those who ask are of the catalogue too, so that its content describes them."""

    @cached_property
    def cold(self) -> np.ndarray:
        """[catalogue]: the candidates that have no training event, but that a side table describes."""
        return (self.popularity == 0) & (self.content is not None and self.content.described)

    @cached_property
    def eligible(self) -> np.ndarray:
        return (self.popularity > 0) | self.cold

    @cached_property
    def cold_offset(self) -> float:
        """Added to a cold candidate's score. Many of them share the part of the answers that a tenth would get."""
        return -math.log(max(1, np.count_nonzero(self.cold) / HIDDEN_SHARE / np.count_nonzero(self.eligible)))

    @cached_property
    def nearness(self) -> Nearness:
        assert self.content is not None
        return Nearness(self.content, self.popularity > 0)

    @abstractmethod
    def are_cold(self, queries: Queries) -> np.ndarray:
        """[B]: whether content alone says anything of each subject."""

    @abstractmethod
    def hiding(self) -> tuple[Self, np.ndarray]:
        """Without the events of its contents' `hidden` ids, which are then its only cold ones; and those events."""

    @abstractmethod
    def known(self, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
        """Every (place of a query, answer) that training holds."""

    @abstractmethod
    def scores(self, model: Any, queries: Queries) -> Tensor:
        """[B, catalogue] from one of the task's single models."""

    @abstractmethod
    def ranks(self, rows: Tensor, queries: Queries, owners: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """As the task's evaluator ranks each validation answer in its owner's row of `ExactRetriever.rows`."""

    @abstractmethod
    def arrays(self) -> dict[str, np.ndarray]:
        """All that it is made from."""

    @property
    def implied(self) -> np.ndarray:
        """Events [n, 3] that follow from training, but that validation cannot hold by the way it was drawn.

        They are learned from as right ones, or a re-ranker would learn that they never are. No figure counts them so.
        """
        return np.empty((0, 3), np.int64)

    def keys(self, queries: Queries) -> np.ndarray:
        """One number for each query."""
        return queries.subjects * self.relations + queries.relations

    def admits(self, queries: Queries, candidates: np.ndarray) -> np.ndarray:
        """Which of the candidates [B, J] may be on a shortlist."""
        return (candidates >= 0) & self.eligible[candidates] & ~self.are_known(queries, candidates)

    def are_known(self, queries: Queries, candidates: np.ndarray) -> np.ndarray:
        return are_among(candidates, *self.known(queries))

    def batches(self, queries: Queries, *, dense: bool = True) -> Iterator[tuple[slice, Queries]]:
        """Runs of the queries whose features are small; and if `dense`, their scores of the whole catalogue too."""
        size = max(1, min(SCORE_BYTES // (4 * self.catalogue), BATCH)) if dense else BATCH
        return ((piece, queries[piece]) for piece in chunks(len(queries), self.catalogue, size))


class Component(Generic[D]):
    """What a registry lists. It knows the training data and the jury's experts, of which the first leads."""

    evidence: ClassVar[tuple[str, ...]] = ()
    """A new jury takes the component if its dataset has one of these kinds of evidence, or if none is named."""

    def __init__(self, dataset: D, experts: Sequence[Expert]) -> None:
        self.dataset = dataset
        self.experts = experts


class Retriever(Component[D], ABC):
    """Proposes candidates. Its `score` of a shortlist is also one of the re-ranker's features."""

    @abstractmethod
    def top(self, queries: Queries, k: int) -> np.ndarray:
        """Its candidates [B, any] for a shortlist of k places, the best first. Most take only a share of those."""

    @abstractmethod
    def score(self, queries: Queries, candidates: np.ndarray) -> np.ndarray | Tensor:
        """[B, S] for any candidates. Higher is better."""

    def prepend(self, queries: Queries, shortlist: np.ndarray) -> np.ndarray:
        """The shortlist with its own candidates put first, which push the last ones off."""
        proposed = self.top(queries, shortlist.shape[1])
        both = np.hstack([np.where(self.dataset.admits(queries, proposed), proposed, -1), shortlist])
        return first_distinct(both, shortlist.shape[1])


class ExactRetriever(Retriever[D]):
    """Scores the whole catalogue, once for a batch. So it can also order what a shortlist leaves out."""

    @abstractmethod
    def rows(self, queries: Queries) -> Tensor:
        """[B, catalogue], with minus infinity for the answers that training holds. Callers leave it unchanged."""

    def best(self, queries: Queries, k: int) -> tuple[Tensor, np.ndarray]:
        """The scores and the codes of the best k new candidates that are `eligible`."""

        def compute() -> tuple[Tensor, np.ndarray]:
            rows, barred = self.rows(queries), torch.from_numpy(np.flatnonzero(~self.dataset.eligible))
            barred_scores, rows[:, barred] = rows[:, barred], -torch.inf
            values, codes = rows.topk(min(k, rows.shape[1] - len(barred)))
            rows[:, barred] = barred_scores
            return values, codes.masked_fill(values == -torch.inf, -1).numpy()

        return queries.once((self, k), compute)

    def top(self, queries: Queries, k: int) -> np.ndarray:
        return self.best(queries, k)[1]

    def score(self, queries: Queries, candidates: np.ndarray) -> Tensor:
        return self.rows(queries).gather(1, torch.from_numpy(candidates.clip(0)))


class Expert(ExactRetriever[Dataset]):
    """A trained single model as a retriever."""

    def __init__(self, dataset: Dataset, model: Any, size: int) -> None:
        """`size` is that of the jury's shortlists."""
        super().__init__(dataset, ())
        self.model = model
        self.size = size

    @property
    def reads_content(self) -> bool:
        return self.model.settings.spec.reads_content

    def is_blind(self, queries: Queries, candidates: np.ndarray) -> np.ndarray:
        """[B, S]: where a cold id makes its score say nothing."""
        return self._strangers(queries)[:, None] | (self.dataset.cold[candidates] if self._by_id else _NOWHERE)

    def _strangers(self, queries: Queries) -> np.ndarray:
        return self.dataset.are_cold(queries) & (self._by_id or not self.dataset.subjects_are_candidates)

    @property
    def _by_id(self) -> bool:
        return "cold" in self.dataset.evidence and not self.reads_content

    def rows(self, queries: Queries) -> Tensor:
        def compute() -> Tensor:
            # Its model may have been trained on ids that are hidden now, and may lack those that have been added.
            cold = self._strangers(queries)
            asked = Queries(np.where(cold, 0, queries.subjects), queries.relations)
            rows = require_finite(self.dataset.scores(self.model, asked)).float().cpu()
            if more := self.dataset.catalogue - rows.shape[1]:
                rows = torch.nn.functional.pad(rows, (0, more))
            rows.numpy()[cold] = 0
            if self._by_id:
                rows.numpy()[:, np.flatnonzero(self.dataset.popularity == 0)] = UNSEEN_BIAS
            rows.numpy()[self.dataset.known(queries)] = -np.inf
            return rows

        return queries.once(self, compute)


class FeatureGroup(Component[D], ABC):
    """Says something of each query and candidate, from training data alone."""

    @abstractmethod
    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        """For candidates [B, S]. A stored re-ranker asks for a column by name, so a name must keep its meaning."""

    def reasons(self, queries: Queries, answers: np.ndarray, wording: Any) -> Sequence[str]:
        """For each query and its one answer, a sentence for `why`, or an empty one. `wording` names the codes."""
        return [""] * len(answers)

    def inherit(self, earlier: Self) -> None:
        """Take over what the same group worked out for other data, where that still holds."""


def unknown_where(blind: np.ndarray, columns: Columns) -> Columns:
    return {name: np.where(blind, np.nan, values) for name, values in columns.items()} if blind.any() else columns


class ColdStart(FeatureGroup[Dataset]):
    """Which ends have no history. The re-ranker adds `offset` to its score as it is."""

    evidence = ("cold",)

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        subject, candidate = self.dataset.are_cold(queries)[:, None], self.dataset.cold[candidates]
        return {"subject": subject, "candidate": candidate, "offset": self.dataset.cold_offset * (candidate & ~subject)}


def best_expert_ranks(experts: Sequence[Expert], queries: Queries, answers: np.ndarray) -> list[str]:
    """Says which expert ranks each answer best. Ties count against it, or one that knows nothing would be named."""
    distinct, owners = queries.distinct()
    rows = (expert.rows(distinct).numpy() for expert in experts)
    ranks = [
        [np.count_nonzero(row[at] >= row[at, code]) for at, code in zip(owners, answers, strict=True)] for row in rows
    ]
    return [
        f"{experts[rank.argmin()].model.settings.title} ranks it number {rank.min():,}" for rank in np.transpose(ranks)
    ]
