"""From queries to shortlists, their features and their scores."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor

from geoselect.errors import InputError
from geoselect.link.index import Index
from geoselect.ranking import Listed
from geoselect.retrieval.indexed import IndexedExpert
from geoselect.retrieval.interfaces import Columns, D, ExactRetriever, Expert, FeatureGroup, Queries, Retriever

LOWEST_SCORE = -100.0
"""As a feature, a retriever's score counts as no lower."""
Rerank = Callable[[Queries, np.ndarray, Columns], Tensor]
"""Gives the scores [B, S] of candidates with these columns."""


@dataclass(frozen=True)
class Registry:
    """The components of one kind of pipeline, under the names that a stored jury knows them by."""

    retrievers: dict[str, type[Retriever[Any]]]
    """Earlier ones come first on a shortlist. The last is exact: it fills the list up, and orders what is left out."""
    features: dict[str, type[FeatureGroup[Any]]]
    """In the order in which they are asked for a reason."""

    def names(self, evidence: frozenset[str]) -> dict[str, list[str]]:
        """Of the components that a new jury takes."""
        return {
            role: [name for name, kind in kinds.items() if not kind.evidence or evidence.intersection(kind.evidence)]
            for role, kinds in vars(self).items()
        }


class Pipeline(Generic[D]):
    """A query's shortlist and features depend on the query and the training data alone."""

    def __init__(
        self,
        registry: Registry,
        dataset: D,
        models: Sequence[Any],
        size: int,
        names: Mapping[str, list[str]] | None = None,
        indexes: Sequence[Index] = (),
    ) -> None:
        """With `indexes`, one for each of the models, no shortlist or feature needs a score of the whole catalogue."""
        self.indexes = indexes
        self.registry = registry
        self.dataset = dataset
        self.size = size
        self.names = names or registry.names(dataset.evidence)
        if missing := [
            name for role, kinds in vars(registry).items() for name in self.names[role] if name not in kinds
        ]:
            raise InputError(f"this jury needs {', '.join(missing)}, which this version lacks: upgrade geoswift")
        self.experts: Sequence[Expert] = [IndexedExpert(dataset, index, size) for index in indexes] or [
            Expert(dataset, model, size) for model in models
        ]
        self.retrievers = {name: registry.retrievers[name](dataset, self.experts) for name in self.names["retrievers"]}
        self.groups = {name: registry.features[name](dataset, self.experts) for name in self.names["features"]}

    def over(self, dataset: D, models: Sequence[Any], indexes: Sequence[Index] = ()) -> Pipeline[D]:
        """The same components over other data."""
        pipeline = Pipeline(self.registry, dataset, models, self.size, self.names, indexes)
        for name, group in pipeline.groups.items():
            group.inherit(self.groups[name])
        return pipeline

    def batches(self, queries: Queries) -> Iterator[tuple[slice, Queries]]:
        return self.dataset.batches(queries, dense=not self.indexes or self.dataset.content is not None)

    def shortlist(self, queries: Queries) -> np.ndarray:
        candidates = np.full((len(queries), self.size), -1)
        for retriever in reversed(self.retrievers.values()):
            candidates = retriever.prepend(queries, candidates)
        return candidates

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        """Each is named `component.column`."""
        columns: dict[str, np.ndarray | Tensor] = {
            f"{name}.retrieved": retriever.score(queries, candidates).clip(LOWEST_SCORE)
            for name, retriever in self.retrievers.items()
        }
        for name, group in self.groups.items():
            columns |= {f"{name}.{column}": values for column, values in group.columns(queries, candidates).items()}
        return columns

    def rows(self, queries: Queries, candidates: np.ndarray, scores: Tensor, held: float) -> Tensor:
        """[B, catalogue]: the shortlist's `scores`, lower ones for the rest, and `held` for what training holds."""
        *_, last = self.retrievers.values()
        assert isinstance(last, ExactRetriever)
        rest, listed = last.rows(queries), torch.from_numpy(candidates)
        lowest = scores.masked_fill(listed < 0, 0).amin(1, keepdim=True)
        rows = (rest + (lowest - 1 - rest.amax(1, keepdim=True).nan_to_num(neginf=0))).nan_to_num_(neginf=held)
        owners, places = (listed >= 0).nonzero(as_tuple=True)
        rows[owners, listed[owners, places]] = scores[owners, places]
        return rows

    def scores(self, queries: Queries, rerank: Rerank, held: float) -> Tensor:
        """The `rows` of any number of queries."""
        distinct, places = queries.distinct()
        rows = torch.empty(len(distinct), self.dataset.catalogue)
        for piece, batch in self.dataset.batches(distinct):
            candidates = self.shortlist(batch)
            rows[piece] = self.rows(batch, candidates, rerank(batch, candidates, self.columns(batch, candidates)), held)
        return rows.index_select(0, torch.from_numpy(places))

    def listed(self, queries: Queries, rerank: Rerank | Expert) -> Listed:
        """The shortlists alone, in the order of their scores. An expert in place of a re-ranker gives its own."""
        distinct, places = queries.distinct()
        codes, scores = np.empty((len(distinct), self.size), np.int64), torch.empty(len(distinct), self.size)
        for piece, batch in self.batches(distinct):
            if isinstance(rerank, Expert):
                scores[piece], codes[piece] = rerank.best(batch, self.size)
            else:
                codes[piece] = candidates = self.shortlist(batch)
                scores[piece] = rerank(batch, candidates, self.columns(batch, candidates))
        values, order = scores.masked_fill(torch.from_numpy(codes < 0), -torch.inf).sort(descending=True, stable=True)
        return Listed(np.take_along_axis(codes, order.numpy(), 1)[places], values.numpy()[places])

    def reasons(self, queries: Queries, answers: np.ndarray, wording: Any) -> list[list[str]]:
        """For each query and its one answer, the sentences of the groups that have one."""
        reasons: list[list[str]] = []
        for piece, batch in self.dataset.batches(queries):
            by_group = [group.reasons(batch, answers[piece], wording) for group in self.groups.values()]
            reasons += [list(filter(None, sentences)) for sentences in zip(*by_group, strict=True)]
        return reasons
