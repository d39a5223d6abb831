"""The experts of a link jury: whom they propose, and what they say of a shortlist."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from geoselect.jury.evidence import Witness
from geoselect.jury.kernels.hearing import FAMILY, Heard
from geoselect.jury.kernels.likeness import of_peers
from geoselect.link.scorer import LinkScorer
from geoselect.ranking import SCORE_BYTES, chunks, require_finite

_MOST_FELLOWS = 64
_AXES, _MOST_FOR_AXES = 128, 20_000
_WIDEST_GAP = 30.0
"""An expert's score counts as no further below its best than this."""


def pieces(queries: int, entities: int) -> Iterator[slice]:
    """Runs of queries whose scores and whose shortlists' features are small."""
    return chunks(queries, entities, max(1, min(SCORE_BYTES // (4 * entities), 256)))


@dataclass(frozen=True)
class Hearing:
    """B queries' shortlists."""

    heard: Heard
    features: Tensor
    """[B, S, F]"""
    scores: Sequence[Tensor]
    """Each expert's [B, entities], with minus infinity for the answers that training holds."""


class Listing(Protocol):
    """What makes shortlists of `size` places."""

    witness: Witness
    size: int

    def hear(self, queries: np.ndarray) -> Hearing: ...


class Bench:
    """The first expert leads: it orders what the shortlist leaves out."""

    def __init__(self, experts: Sequence[LinkScorer], witness: Witness, size: int) -> None:
        self.experts, self.witness, self.size = experts, witness, size
        self._usual = witness.commonest(max(1, size // 32))

    @cached_property
    def _directions(self) -> Tensor:
        """The first expert's entities at length 1, on the axes along which they differ most."""
        rows, seen = torch.from_numpy(self.experts[0].columns()[0]["embedding"]).float(), self.witness.degree > 0
        sample = rows[np.flatnonzero(seen)[:: -(-int(seen.sum()) // _MOST_FOR_AXES)]]
        centre = sample.mean(0)
        axes = torch.linalg.eigh(((sample - centre).T @ (sample - centre)).double()).eigenvectors[:, -_AXES:].float()
        return torch.nn.functional.normalize(rows @ axes - centre @ axes)

    def new_scores(self, expert: LinkScorer, queries: np.ndarray) -> Tensor:
        scores, edges = require_finite(expert.scores(queries[:, 0], queries[:, 1])).float().cpu(), self.witness.edges
        for row, run in zip(scores.numpy(), self.witness.runs(queries[:, 0], queries[:, 1]).tolist(), strict=True):
            if run >= 0:
                row[edges.target[edges.start[run] : edges.start[run + 1]]] = -np.inf
        return scores

    def _by_counts(self, queries: np.ndarray, scores: Tensor, leaders: np.ndarray) -> np.ndarray:
        """The relation's commonest answers, and the best `leaders` that never answer it, and so may be due."""
        usual = self._usual[queries[:, 1]]
        usual = np.where(np.take_along_axis(scores.numpy(), usual, 1) > -np.inf, usual, -1)
        back = np.broadcast_to(self.witness.reciprocal[queries[:, 1:2]], leaders.shape)
        fresh = self.witness.asks[leaders.clip(0).ravel(), back.ravel()].reshape(leaders.shape) == 0
        first = np.argsort(~fresh, kind="stable")[:, : self.size // 6]
        return np.hstack([usual, np.take_along_axis(np.where(fresh, leaders, -1), first, 1)])

    def proposals(self, queries: np.ndarray, size: int) -> np.ndarray:
        """Triples [n, 3] of short lists from the first expert and the rules, for which nothing else is computed."""
        found = [np.empty((0, 3), np.int64)]
        for piece in pieces(len(queries), self.experts[0].entities):
            scores = self.new_scores(self.experts[0], queries[piece])
            proposed = _codes(*scores.topk(min(size, scores.shape[1]))).numpy()
            listed = self.witness.shortlist(queries[piece], proposed, size).candidates.ravel()
            found.append(np.column_stack([queries[piece, :2].repeat(size, 0), listed])[listed >= 0])
        return np.concatenate(found)

    def hear(self, queries: np.ndarray) -> Hearing:
        """A query's shortlist and features depend on the query and the training graph alone."""
        scores = [self.new_scores(expert, queries) for expert in self.experts]
        tops = [each.topk(min(self.size * (1 if place else 4), each.shape[1])) for place, each in enumerate(scores)]
        proposed = torch.stack([_codes(*top)[:, : self.size] for top in tops], 2).flatten(1).numpy()
        if "counts" in self.witness.kinds:
            proposed = np.hstack([self._by_counts(queries, scores[0], _codes(*tops[0]).numpy()), proposed])
        heard = self.witness.shortlist(queries, proposed, self.size)
        candidates = torch.from_numpy(heard.candidates)
        listed, columns = candidates.clamp_min(0), []
        for expert, each, top in zip(self.experts, scores, tops, strict=True):
            leaders = top.values.nan_to_num(neginf=-1e4)
            best, own = leaders[:, :1], each.gather(1, listed)
            gap = (own - best).clamp_min(-_WIDEST_GAP)
            place = torch.searchsorted(-leaders, -own).float()
            columns += [
                (best + gap).clamp_min(-100),
                gap,
                gap - (leaders - best).logsumexp(1, keepdim=True),
                place.log1p(),
                1 / (1 + place),
            ]
            columns += _beside_rivals(self._reversed(expert, queries, listed.numpy()), candidates)
        columns += self._likeness(queries, heard.candidates)
        said = torch.from_numpy(self.witness.features(queries, heard))
        for at in self.witness.families:
            for column in (at, at + FAMILY - 2):
                columns.append(
                    _beside_rivals(torch.from_numpy(heard.evidence[..., column]).add(0.01).log(), candidates)[1]
                )
        return Hearing(heard, torch.cat([torch.stack(columns, -1), said], -1), scores)

    def _likeness(self, queries: np.ndarray, candidates: np.ndarray) -> list[Tensor]:
        """By the first expert's rows: of the entity to a candidate's askers, and of a candidate to its answers."""
        edges, directions, listed = self.witness.edges, self._directions, torch.from_numpy(candidates).clamp_min(0)
        near = directions[queries[:, 0]] @ directions.T
        peers = torch.from_numpy(of_peers(edges, np.ascontiguousarray(queries), candidates, near.numpy()))
        fellows = torch.zeros(3, *candidates.shape)
        for row, run in enumerate(self.witness.runs(queries[:, 0], queries[:, 1]).tolist()):
            if run >= 0:
                known = edges.target[edges.start[run] : edges.start[run + 1]]
                found = directions[listed[row]] @ directions[known[:: -(-len(known) // _MOST_FELLOWS)]].T
                best = found.topk(min(2, len(known))).values.T
                fellows[: len(best), row], fellows[2, row] = best, found.mean(1)
        return [near.gather(1, listed), *peers, *fellows, _beside_rivals(peers[0], torch.from_numpy(candidates))[1]]

    def _reversed(self, expert: LinkScorer, queries: np.ndarray, candidates: np.ndarray) -> Tensor:
        """The score of each triple when it is asked from its other end."""
        heads, back = (
            np.repeat(each, candidates.shape[1]) for each in (queries[:, 0], self.witness.reciprocal[queries[:, 1]])
        )
        pieces = (slice(start, start + 1024) for start in range(0, len(heads), 1024))
        found = [expert.pair_scores(candidates.ravel()[at], back[at], heads[at, None]) for at in pieces]
        return torch.cat(found).view(candidates.shape).float().cpu().clamp_min(-100)


def _codes(values: Tensor, indices: Tensor) -> Tensor:
    return indices.masked_fill(values == -torch.inf, -1)


def _beside_rivals(values: Tensor, candidates: Tensor) -> list[Tensor]:
    """The values, and their gaps to the best of their shortlists."""
    best = values.masked_fill(candidates < 0, -1e4).amax(1, keepdim=True)
    return [values, (values - best).clamp(-_WIDEST_GAP, 0)]
