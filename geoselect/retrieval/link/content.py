"""What entities' content proposes for a query, and what it says of a shortlist."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from geoselect.ranking import spans
from geoselect.retrieval.interfaces import Columns, FeatureGroup, Queries, Retriever
from geoselect.retrieval.link.dataset import LinkDataset
from geoselect.retrieval.link.experts import gaps
from geoselect.retrieval.link.kernels.likeness import of_peers
from geoselect.retrieval.link.reasons import Wording
from geoselect.retrieval.nearness import best_of, in_turn, mean_of, one_each

_VOTERS, _SHARPNESS = 32, 4
"""So many of the nearest entities vote for their own answers, by their nearness to this power."""
_MOST_NEIGHBOURS = 16
_PROPOSING = "text", "words", "named_early", "naming_early", "tags"
_TELLING = 0.5


class _Batch:
    """The tables of one batch of queries, which the retriever and the features share."""

    def __init__(self, dataset: LinkDataset, queries: Queries) -> None:
        self.dataset, self.queries, self.nearness = dataset, queries, dataset.nearness
        self.subjects = one_each(queries.subjects, dataset.catalogue)
        self.kinds = [kind for kind in _PROPOSING if kind in self.nearness.kinds]
        self.tables = {kind: self._table(kind) for kind in self.kinds}
        self.nearest = {kind: best_of(table, 2 * _VOTERS) for kind, table in self.tables.items()}
        self.votes = {kind: self._votes(kind) for kind in self.kinds}
        edges, runs = dataset.edges, dataset.runs(queries.subjects, queries.relations)
        own = edges.start[edges.first[queries.subjects]], dataset.popularity[queries.subjects]
        self.known = self._ends(edges.start[runs], dataset.count(queries.subjects, queries.relations))
        self.neighbours = self._ends(*own)

    @staticmethod
    def of(dataset: LinkDataset, queries: Queries) -> _Batch:
        return queries.once(_Batch, lambda: _Batch(dataset, queries[:]))

    def _table(self, kind: str) -> Tensor:
        table = self.nearness.table(kind, self.subjects)
        table[np.arange(len(table)), self.queries.subjects] = 0
        return table

    def table(self, kind: str) -> Tensor:
        return self.tables[kind] if kind in self.tables else self._table(kind)

    def _ends(self, starts: np.ndarray, counts: np.ndarray) -> csr_array:
        """The mean of the ends of some edges, or of an even sample of them."""
        taken = counts.clip(max=_MOST_NEIGHBOURS)
        owners, turns = spans(np.zeros_like(starts), taken)
        ends = self.dataset.edges.target[starts[owners] + turns * counts[owners] // taken[owners]]
        return mean_of(owners, ends, (len(starts), self.dataset.catalogue))

    def _votes(self, kind: str) -> csr_array:
        """[B, entities]: the answers of the nearest entities to the same relation."""
        rows, places = np.nonzero((voters := self.nearest[kind][:, :_VOTERS]) >= 0)
        asked = voters[rows, places], self.queries.relations[rows]
        counts = self.dataset.count(*asked)
        weights = self.tables[kind].numpy()[rows, asked[0]] ** _SHARPNESS / counts.clip(1)
        owners, edges = spans(self.dataset.edges.start[self.dataset.runs(*asked)], counts.clip(max=_MOST_NEIGHBOURS))
        shape = len(voters), self.dataset.catalogue
        return csr_array((weights[owners], (rows[owners], self.dataset.edges.target[edges])), shape, np.float32)


def _best_voted(votes: csr_array, k: int) -> np.ndarray:
    rows, best = np.arange(votes.shape[0]).repeat(np.diff(votes.indptr)), np.full((votes.shape[0], k), -1)
    order, turns = np.lexsort((-votes.data, rows)), np.arange(len(rows)) - votes.indptr[rows]
    best[rows[turns < k], turns[turns < k]] = votes.indices[order[turns < k]]
    return best


class ContentRetriever(Retriever[LinkDataset]):
    """The nearest entities by each kind of content, those entities' answers, and the nearest to the known answers."""

    evidence = ("content",)

    def top(self, queries: Queries, k: int) -> np.ndarray:
        dataset, batch = self.dataset, _Batch.of(self.dataset, queries)
        if not batch.kinds:
            return np.empty((len(queries), 0), np.int64)
        first, cold = batch.kinds[0], np.flatnonzero(dataset.cold)
        alike = dataset.nearness.table(first, batch.known)
        summed = sum(batch.tables.values(), 0.5 * alike)
        lists = [best_of(summed, k), *batch.nearest.values(), best_of(alike, k // 4)]
        lists += [_best_voted(sum(batch.votes.values(), 0 * batch.subjects), k // 2)]
        # Where a relation has one answer from the other end, those that lack it are due.
        back = np.broadcast_to(dataset.reciprocal[queries.relations, None], lists[0].shape)
        due = np.where(dataset.count(lists[0], back) == 0, lists[0], -1)
        lists.append(np.take_along_axis(due, np.argsort(due < 0, kind="stable")[:, : k // 4], 1))
        lists.append(best_of(summed, k // 16, cold))
        return in_turn(lists, dataset.admits(queries, np.hstack(lists)), 3 * k // 8)

    def score(self, queries: Queries, candidates: np.ndarray) -> Tensor:
        tables, listed = _Batch.of(self.dataset, queries).tables.values(), torch.from_numpy(candidates.clip(0))
        return sum((table.gather(1, listed) for table in tables), torch.zeros(listed.shape))


class ContentFeatures(FeatureGroup[LinkDataset]):
    """A candidate's nearness to the subject, to its known answers and to its neighbours; and the same in reverse."""

    evidence = ("content",)

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        dataset, batch = self.dataset, _Batch.of(self.dataset, queries)
        nearness, listed = dataset.nearness, candidates.clip(0)
        columns = nearness.numbers(batch.subjects, listed)
        asked, anyhow = (
            np.stack([queries.subjects, own], 1) for own in (queries.relations, -np.ones_like(listed[:, 0]))
        )
        for kind in nearness.kinds:
            table = batch.table(kind).numpy()
            columns[kind] = np.take_along_axis(table, listed, 1)
            if kind not in batch.kinds:
                continue
            peers, others = (of_peers(dataset.edges, each, candidates, table[:0], table) for each in (asked, anyhow))
            ranked = np.take_along_axis(table, batch.nearest[kind].clip(0), 1) * (batch.nearest[kind] >= 0)
            votes = batch.votes[kind][np.arange(len(listed))[:, None], listed].toarray()
            own = {
                "gap": gaps(columns[kind], candidates),
                "rank": np.log1p((ranked[:, None] > columns[kind][..., None]).sum(2)),
                **dict(zip(("peer_best", "peer_second", "peer_mean"), peers, strict=True)),
                "peer_gap": gaps(peers[0], candidates),
                "neighbour_best": others[0],
                "neighbour_mean": others[2],
                "votes": np.log(votes + 1e-3),
                "to_known": nearness.at(kind, batch.known, listed),
                "to_neighbours": nearness.at(kind, batch.neighbours, listed),
            }
            columns |= {f"{kind}_{name}": values for name, values in own.items()}
        if "text" in nearness.kinds:
            columns["text_to_nearest_known"] = nearness.nearest("text", batch.known.sign(), listed)
            columns["text_to_nearest_neighbour"] = nearness.nearest("text", batch.neighbours.sign(), listed)
        if "named" in nearness.kinds:
            columns["name_length"] = np.diff(nearness.content.names.indptr)[listed]
        return columns

    def reasons(self, queries: Queries, answers: np.ndarray, wording: Wording) -> Sequence[str]:
        batch = _Batch.of(self.dataset, queries)
        near = {kind: batch.table(kind).numpy()[np.arange(len(answers)), answers] for kind in batch.nearness.kinds}
        return [self._reason(batch, row, int(answer), near, wording) for row, answer in enumerate(answers)]

    def _reason(self, batch: _Batch, row: int, answer: int, near: dict[str, np.ndarray], wording: Wording) -> str:
        subject, relation = int(batch.queries.subjects[row]), int(batch.queries.relations[row])
        own, other = wording.entity(subject), wording.entity(answer)
        for kind, (named, described) in {"named": (other, own), "naming": (own, other)}.items():
            if kind in near and near[kind][row] > 0.99:
                return f"The name of {named} occurs in the description of {described}"
        peers = self.dataset.answers(answer, int(self.dataset.reciprocal[relation]))
        if "text" in near:
            cosines = batch.tables["text"].numpy()[row]
            if len(peers) and cosines[peer := int(peers[cosines[peers].argmax()])] > max(_TELLING, cosines[answer]):
                fact = wording.atom(wording.entity(peer), relation, other)
                return f"The text of {own} is like that of {wording.entity(peer)} ({cosines[peer]:.2f}), and {fact}"
            if cosines[answer] > _TELLING:
                return f"The texts of {own} and {other} are alike ({cosines[answer]:.2f})"
        if "tags" in near and near["tags"][row] > _TELLING:
            return f"{own} and {other} share {', '.join(batch.nearness.shared_tags(subject, answer)[:3])}"
        return ""


class RelationText(FeatureGroup[LinkDataset]):
    """The cosines of the relation's text with those of the two ends."""

    evidence = ("relation_content",)

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        content = self.dataset.graph.relation_content
        assert content is not None
        relations = torch.from_numpy(content.directions()[queries.relations % len(content)])[..., None]
        ends = {"subject": queries.subjects[:, None], "candidate": candidates.clip(0)}
        return {end: (self.dataset.nearness.directions[codes] @ relations)[..., 0] for end, codes in ends.items()}
