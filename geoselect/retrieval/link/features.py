"""What the training graph's rules and counts propose, and what they say of a shortlist."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from geoselect.retrieval.interfaces import Columns, FeatureGroup, Queries, Retriever
from geoselect.retrieval.link.dataset import LinkDataset
from geoselect.retrieval.link.experts import gaps, leaders
from geoselect.retrieval.link.kernels import evidence as at
from geoselect.retrieval.link.reasons import Wording, rule_reasons
from geoselect.tables.mapped import pieces

_RARE = 4
"""Counts below this get Good and Turing's estimate."""
_FLOOR = 0.004
"""Added to a confidence before its log is taken."""
_FAMILIES = {
    "paths": {"path": at.PATHS, "converse": at.CONVERSE},
    "constants": {"of_head": at.OF_HEAD, "of_answer": at.OF_ANSWER},
}


def _families(dataset: LinkDataset) -> dict[str, int]:
    """Each family of rules that is used, and its first column."""
    return {name: first for kind in _FAMILIES if kind in dataset.evidence for name, first in _FAMILIES[kind].items()}


def _walked(dataset: LinkDataset, queries: Queries, candidates: np.ndarray) -> np.ndarray:
    """[columns, B, S]"""
    return np.moveaxis(dataset.walked(queries, candidates).values, -1, 0)


class RuleRetriever(Retriever[LinkDataset]):
    """A twelfth of the shortlist for each family of rules."""

    evidence = tuple(_FAMILIES)

    def top(self, queries: Queries, k: int) -> np.ndarray:
        return self.prepend(queries, np.full((len(queries), k), -1))

    def prepend(self, queries: Queries, shortlist: np.ndarray) -> np.ndarray:
        return self.dataset.by_rules(queries, shortlist, shortlist.shape[1])

    def score(self, queries: Queries, candidates: np.ndarray) -> np.ndarray:
        return _walked(self.dataset, queries, candidates)[list(_families(self.dataset).values())].max(0)


class CountRetriever(Retriever[LinkDataset]):
    """The relation's commonest answers, and the leading expert's best that never answer it, and so may be due."""

    evidence = ("counts",)

    @cached_property
    def _commonest(self) -> np.ndarray:
        """[relations, a 32nd of the shortlist]"""
        edges, count = self.dataset.edges, max(1, self.experts[0].size // 32)
        sizes, kept, least = self.dataset.run_sizes, np.empty(0, np.int64), np.zeros(self.dataset.relations)
        for piece in pieces(len(sizes), 32):
            runs = np.append(kept, piece.start + np.flatnonzero(sizes[piece] > least[edges.relation[piece]]))
            runs = runs[np.lexsort((-sizes[runs], edges.relation[runs]))]
            places = np.arange(len(runs)) - np.searchsorted(edges.relation[runs], edges.relation[runs])
            last = runs[places == count - 1]
            kept, places, least[edges.relation[last]] = runs[places < count], places[places < count], sizes[last]
        commonest = np.full((self.dataset.relations, count), -1)
        commonest[self.dataset.reciprocal[edges.relation[kept]], places] = edges.owner[kept]
        return commonest

    def top(self, queries: Queries, k: int) -> np.ndarray:
        best = leaders(self.experts, 0, queries)[1]
        back = np.broadcast_to(self.dataset.reciprocal[queries.relations, None], best.shape)
        due = self.dataset.asks[best.clip(0).ravel(), back.ravel()].reshape(best.shape) == 0
        first = np.argsort(~due, kind="stable")[:, : k // 6]
        return np.hstack([self._commonest[queries.relations], np.take_along_axis(np.where(due, best, -1), first, 1)])

    def score(self, queries: Queries, candidates: np.ndarray) -> np.ndarray:
        """The candidate's share of the relation's answers."""
        answers = _walked(self.dataset, queries, candidates)[at.ANSWERS]
        return answers / self.dataset.triples[queries.relations, None].clip(1)


class Identity(FeatureGroup[LinkDataset]):
    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        return {"itself": candidates == queries.subjects[:, None]}


class CountFeatures(FeatureGroup[LinkDataset]):
    evidence = ("counts",)

    @cached_property
    def _expected(self) -> np.ndarray:
        dataset = self.dataset
        keys = dataset.edges.relation * (_RARE + 2) + dataset.run_sizes.clip(max=_RARE + 1)
        often = np.bincount(keys, minlength=dataset.relations * (_RARE + 2)).reshape(dataset.relations, -1)
        often[:, 0] = np.count_nonzero(dataset.popularity) - dataset.askers
        return (np.arange(1, _RARE + 1) * (often[:, 1:-1] + 0.5) / (often[:, :-2] + 1)).astype(np.float32)

    def _rate(self, relations: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """How many answers a query with so many would get in another sample of the graph, by Good and Turing."""
        rare = self._expected[relations, counts.clip(max=_RARE - 1).astype(np.int64)]
        return np.log(np.where(counts < _RARE, rare, counts))

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        dataset, said = self.dataset, _walked(self.dataset, queries, candidates)
        head, relation = queries.subjects[:, None], queries.relations[:, None]
        back, triples = dataset.reciprocal[relation], dataset.triples[relation]
        counts = {"answers": said[at.ANSWERS], "asks": said[at.ASKS]}
        counts |= {"known": dataset.count(head, relation), "known_back": dataset.count(head, back)}
        sizes = {"degree": said[at.DEGREE], "roles": said[at.ROLES], "head_degree": dataset.popularity[head]}
        sizes |= {"triples": triples, "fan_out": triples / dataset.askers[relation].clip(1)}
        sizes["fan_in"] = triples / dataset.askers[back].clip(1)
        fits = {"best_fit": at.BEST_FIT, "worst_fit": at.WORST_FIT, "mean_fit": at.MEAN_FIT}
        return {
            **{name: np.log1p(values) for name, values in {**counts, **sizes}.items()},
            **{f"no_{name}": values == 0 for name, values in counts.items()},
            "answer_rate": self._rate(back, counts["answers"]),
            "known_rate": self._rate(relation, counts["known"]),
            **{name: np.log(said[column] + _FLOOR) for name, column in fits.items()},
        }


class RuleFeatures(FeatureGroup[LinkDataset]):
    evidence = tuple(_FAMILIES)

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        said, columns, logged = _walked(self.dataset, queries, candidates), dict[str, np.ndarray](), dict[str, int]()
        for family, first in _families(self.dataset).items():
            columns |= {f"{family}_best": said[first], f"{family}_count": np.log1p(said[first + at.FAMILY - 1])}
            logged |= {f"{family}_log_{name}": first + i for i, name in enumerate(("best", "second", "third", "sum"))}
        if "paths" in self.dataset.evidence:
            columns["linked"] = said[at.LINKED] > 0
            logged |= {"ways": at.WAYS, "best_share": at.BEST_SHARE, "shares": at.SHARES, "near": at.NEAR}
        return columns | {name: np.log(said[column] + _FLOOR) for name, column in logged.items()}

    def reasons(self, queries: Queries, answers: np.ndarray, wording: Wording) -> Sequence[str]:
        return rule_reasons(self.dataset, queries.events(answers[:, None])[:, 0], wording)


class RuleGaps(FeatureGroup[LinkDataset]):
    """How far each family's word for a candidate falls behind that for its best rival."""

    evidence = tuple(_FAMILIES)

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        said = _walked(self.dataset, queries, candidates)
        return {
            f"{family}_{name}": gaps(np.log(said[first + offset] + 0.01), candidates)
            for family, first in _families(self.dataset).items()
            for name, offset in (("best", 0), ("sum", at.FAMILY - 2))
        }
