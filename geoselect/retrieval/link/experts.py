"""What a link jury's experts propose, and what they say of a shortlist."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from geoselect.link.scorer import LinkScorer
from geoselect.retrieval.indexed import IndexedExpert
from geoselect.retrieval.interfaces import (
    Columns,
    ExactRetriever,
    Expert,
    FeatureGroup,
    Queries,
    best_expert_ranks,
    unknown_where,
)
from geoselect.retrieval.link.dataset import LinkDataset
from geoselect.retrieval.link.kernels.likeness import of_peers
from geoselect.retrieval.link.reasons import Wording
from geoselect.retrieval.pipeline import LOWEST_SCORE, Pipeline
from geoselect.tables.mapped import pieces

PROPOSED = 16
"""The most new triples that one query gives to `discover`."""
_MOST_KNOWN = 64
"""Of a query's known answers, to compare a candidate with."""
_AXES, _AXES_IF_INDEXED, _MOST_FOR_AXES = 128, 32, 20_000
_WIDEST_GAP = 30.0
"""A score counts as no further below the best than this."""


def gaps(values: np.ndarray | Tensor, candidates: np.ndarray) -> np.ndarray:
    """To the best of their shortlists."""
    values = np.asarray(values)
    return (values - np.where(candidates < 0, -1e4, values).max(1, keepdims=True)).clip(-_WIDEST_GAP, 0)


def leaders(experts: Sequence[Expert], place: int, queries: Queries) -> tuple[Tensor, np.ndarray]:
    """An expert's `best`: a shortlist's worth, and four of the leader's."""
    return experts[place].best(queries, experts[place].size * (1 if place else 4))


def proposals(pipeline: Pipeline[LinkDataset], queries: Queries) -> np.ndarray:
    """Events [n, 3] of short lists from the leading expert and the rules, for which nothing else is computed."""
    events = [np.empty((0, 3), np.int64)]
    for _, batch in pipeline.batches(queries):
        listed = pipeline.dataset.by_rules(batch, pipeline.experts[0].top(batch, PROPOSED), PROPOSED)
        events.append(batch.events(listed)[listed >= 0])
    return np.concatenate(events)


class ExpertsInTurn(ExactRetriever[LinkDataset]):
    """Each expert's best, then each one's second, and so on. Its scores are the leader's."""

    def rows(self, queries: Queries) -> Tensor:
        return self.experts[0].rows(queries)

    def score(self, queries: Queries, candidates: np.ndarray) -> Tensor:
        blind = torch.from_numpy(self.experts[0].is_blind(queries, candidates))
        return self.experts[0].score(queries, candidates).masked_fill(blind, torch.nan)

    def top(self, queries: Queries, k: int) -> np.ndarray:
        tops = [leaders(self.experts, place, queries)[1][:, :k] for place in range(len(self.experts))]
        return np.stack(tops, 2).reshape(len(queries), -1)


def _own(model: LinkScorer, entities: np.ndarray) -> np.ndarray:
    """An entity that was added by its content alone has no row in a model of ids, whose word on it is not used."""
    return entities.clip(max=model.entities - 1)


def _reversed(dataset: LinkDataset, model: LinkScorer, queries: Queries, candidates: np.ndarray) -> Tensor:
    """The score [B, S] of each triple when it is asked from its other end."""
    heads, relations, tails = queries.events(candidates.clip(0)).reshape(-1, 3).T
    heads, tails = _own(model, heads), _own(model, tails)
    pieces = (slice(start, start + 1024) for start in range(0, len(heads), 1024))
    scores = [model.pair_scores(tails[at], dataset.reciprocal[relations[at]], heads[at, None]) for at in pieces]
    return torch.cat(scores).view(candidates.shape).float().cpu().clamp_min(LOWEST_SCORE)


class ExpertFeatures(FeatureGroup[LinkDataset]):
    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        columns: dict[str, np.ndarray | Tensor] = {}
        for number, expert in enumerate(self.experts):
            top, scores = (
                leaders(self.experts, number, queries)[0].nan_to_num(neginf=-1e4),
                expert.score(queries, candidates),
            )
            gap = (scores - top[:, :1]).clamp_min(-_WIDEST_GAP)
            ahead = torch.searchsorted(-top, -scores).float()
            backwards = _reversed(self.dataset, expert.model, queries, candidates)
            backwards.masked_fill_(torch.from_numpy(blind := expert.is_blind(queries, candidates)), LOWEST_SCORE)
            own: Columns = {
                f"{number}_score": (top[:, :1] + gap).clamp_min(LOWEST_SCORE),
                f"{number}_gap": gap,
                f"{number}_log_share": gap - (top - top[:, :1]).logsumexp(1, keepdim=True),
                f"{number}_log_rank": ahead.log1p(),
                f"{number}_inverse_rank": 1 / (1 + ahead),
                f"{number}_reversed": backwards,
                f"{number}_reversed_gap": gaps(backwards, candidates),
            }
            columns |= unknown_where(blind, own)
        return columns

    def reasons(self, queries: Queries, answers: np.ndarray, wording: Wording) -> Sequence[str]:
        dataset, back = self.dataset, self.dataset.reciprocal[queries.relations]
        # Worth saying where an entity has this relation about once, so that one which lacks it is likely.
        vacant = (dataset.count(answers, back) == 0) & (dataset.triples[back] < 1.2 * dataset.askers[back])
        lines = [f"{line} of the new answers" for line in best_expert_ranks(self.experts, queries, answers)]
        for row in np.flatnonzero(vacant):
            lines[row] += (
                f"; training has no {wording.atom(wording.entity(int(answers[row])), int(back[row]), '?')} yet"
            )
        return lines


class PairFeatures(FeatureGroup[LinkDataset]):
    """Each expert's score of a triple from either end, which costs no pass over all entities."""

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        columns = {}
        for number, model in enumerate(expert.model for expert in self.experts):
            scores = model.pair_scores(_own(model, queries.subjects), queries.relations, _own(model, candidates))
            columns[f"{number}_score"] = scores.float().cpu().clamp_min(LOWEST_SCORE)
            columns[f"{number}_reversed"] = _reversed(self.dataset, model, queries, candidates)
        return columns


class LikenessFeatures(FeatureGroup[LinkDataset]):
    """Cosines by the leader's rows: of the subject and those that have the candidate, and of it and known answers."""

    @cached_property
    def _directions(self) -> Tensor:
        """The entities at length 1, on the axes along which they differ most."""
        rows, seen = self.experts[0].model.columns()[0]["embedding"], np.flatnonzero(self.dataset.popularity)
        sample = torch.from_numpy(rows[seen[:: -(-len(seen) // _MOST_FOR_AXES)]]).float()
        centre, count = sample.mean(0), _AXES_IF_INDEXED if self._is_indexed else _AXES
        axes = torch.linalg.eigh(((sample - centre).T @ (sample - centre)).double()).eigenvectors[:, -count:].float()
        directions = torch.zeros(self.dataset.catalogue, axes.shape[1])
        for piece in pieces(len(rows), rows[0].nbytes):
            directions[piece] = torch.nn.functional.normalize(torch.tensor(rows[piece]).float() @ axes - centre @ axes)
        return directions

    def inherit(self, earlier: Self) -> None:
        rows, before = (getattr(each.experts[0].model, "embeddings", each) for each in (self, earlier))
        same_entities = np.array_equal(self.dataset.popularity > 0, earlier.dataset.popularity > 0)
        if rows is before and same_entities and self._is_indexed == earlier._is_indexed:
            self._directions = earlier._directions

    @property
    def _is_indexed(self) -> bool:
        return isinstance(self.experts[0], IndexedExpert)

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        edges, directions, listed = self.dataset.edges, self._directions, torch.from_numpy(candidates.clip(0))
        own = directions[queries.subjects]
        near = own @ directions[: 0 if self._is_indexed else None].T
        asked = np.stack([queries.subjects, queries.relations], 1)
        peers = of_peers(edges, asked, candidates, directions.numpy(), near.numpy())
        known = torch.zeros(3, *candidates.shape)
        for row, run in enumerate(self.dataset.runs(queries.subjects, queries.relations).tolist()):
            if run >= 0:
                answers = edges.target[edges.start[run] : edges.start[run + 1]]
                cosines = directions[listed[row]] @ directions[answers[:: -(-len(answers) // _MOST_KNOWN)]].T
                best = cosines.topk(min(2, len(answers))).values.T
                known[: len(best), row], known[2, row] = best, cosines.mean(1)
        columns = {
            "itself": (directions[listed] @ own[..., None])[..., 0] if self._is_indexed else near.gather(1, listed),
            **dict(zip(("peer_best", "peer_second", "peer_mean"), peers, strict=True)),
            **dict(zip(("known_best", "known_second", "known_mean"), known, strict=True)),
            "peer_gap": gaps(peers[0], candidates),
        }
        return unknown_where(self.experts[0].is_blind(queries, candidates), columns)
