"""What the content of items and of users proposes, and what it says of a shortlist."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from geoselect.rank.hops import Hop
from geoselect.retrieval.interfaces import Columns, FeatureGroup, Queries, Retriever
from geoselect.retrieval.nearness import best_of, in_turn, mean_of
from geoselect.retrieval.rank.dataset import RankDataset
from geoselect.spaces import UNSEEN_BIAS

_KINDS = "text", "words", "tags"
_HALF_LIFE, _MOST_COMPARED = 1.5, 12
"""In items: how fast a user's earlier ones fade, and how many of them a candidate is held against one by one."""
_TELLING, _DOUBT = 0.5, 10.0


def _histories(dataset: RankDataset, queries: Queries) -> dict[str, csr_array]:
    """Weights [B, items] on each user's items: on all alike, on the latest most, and ones on a few."""

    def compute() -> dict[str, csr_array]:
        (owners, places), shape = dataset.entries(queries.subjects), (len(queries), dataset.catalogue)
        items, is_timed = dataset.x.indices[places], "time" in dataset.evidence
        turns = dataset.ages[places] if is_timed else places - dataset.x.indptr[queries.subjects][owners]
        few = turns < _MOST_COMPARED
        weights = {"all": mean_of(owners, items, shape), "few": mean_of(owners[few], items[few], shape).sign()}
        return weights | ({"latest": mean_of(owners, items, shape, 2 ** (-turns / _HALF_LIFE))} if is_timed else {})

    return queries.once(_histories, compute)


def _tables(dataset: RankDataset, queries: Queries) -> dict[str, Tensor]:
    """Every item's nearness [B, items] to each user's."""
    means = {name: weights for name, weights in _histories(dataset, queries).items() if name != "few"}
    kinds = [kind for kind in _KINDS if kind in dataset.nearness.kinds]
    return queries.once(
        _tables,
        lambda: {f"{kind}_{name}": dataset.nearness.table(kind, means[name]) for kind in kinds for name in means},
    )


class ContentRetriever(Retriever[RankDataset]):
    """The items nearest to the user's own; and apart, the cold ones that are nearest or that an expert likes."""

    evidence = ("content",)

    def top(self, queries: Queries, k: int) -> np.ndarray:
        dataset, tables = self.dataset, list(_tables(self.dataset, queries).values())
        summed, cold = sum(tables, torch.zeros(len(queries), dataset.catalogue)), np.flatnonzero(dataset.cold)
        models = [expert.rows(queries) - UNSEEN_BIAS / 2 for expert in self.experts if expert.reads_content]
        groups = (
            [best_of(table, k // 4) for table in (summed, *tables)],
            [best_of(x, k // 4, cold) for x in (*models, summed)],
        )
        return np.hstack([in_turn(lists, dataset.admits(queries, np.hstack(lists)), k // 5) for lists in groups])

    def score(self, queries: Queries, candidates: np.ndarray) -> Tensor:
        tables, listed = _tables(self.dataset, queries).values(), torch.from_numpy(candidates.clip(0))
        return sum((table.gather(1, listed) for table in tables), torch.zeros(listed.shape))


class ContentFeatures(FeatureGroup[RankDataset]):
    evidence = ("content",)

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        nearness, histories, listed = self.dataset.nearness, _histories(self.dataset, queries), candidates.clip(0)
        columns = nearness.numbers(histories["all"], listed)
        for name, table in _tables(self.dataset, queries).items():
            columns[name] = np.take_along_axis(table.numpy(), listed, 1)
            columns[f"{name}_gap"] = columns[name] - np.where(candidates < 0, -1, columns[name]).max(1, keepdims=True)
        for kind in (kind for kind in _KINDS if kind in nearness.kinds):
            columns[f"{kind}_nearest"] = nearness.nearest(kind, histories["few"], listed)
        return columns

    def reasons(self, queries: Queries, answers: np.ndarray, wording: Callable[[int], str]) -> Sequence[str]:
        nearness, histories, lines = self.dataset.nearness, _histories(self.dataset, queries)["all"], []
        near = nearness.likeness(answers).numpy()
        for row, answer in enumerate(answers.tolist()):
            items = histories.indices[slice(*histories.indptr[row : row + 2])]
            if not len(items) or not (near[row, items].max() > _TELLING or self.dataset.cold[answer]):
                lines.append("")
                continue
            tags = ", ".join(nearness.shared_tags(item := int(items[near[row, items].argmax()]), answer)[:3])
            lines.append(f"It is described like {wording(item)}" + f" (both have {tags})" * bool(tags))
        return lines


class Audience(Retriever[RankDataset], FeatureGroup[RankDataset]):
    """How like a user's content is that of each item's users. It is all that is known of a user with no history."""

    evidence = ("user_content",)

    @cached_property
    def _profiles(self) -> tuple[Tensor, Tensor]:
        """Each user's, from the mean one; and the mean of each item's users, which is near 0 if they are few."""
        dataset = self.dataset
        assert dataset.data.user_content is not None
        users, takers = torch.from_numpy(dataset.data.user_content.dense()), dataset.by_item.astype(np.float32)
        pairs = torch.from_numpy(takers.sum(0)).float()
        users = torch.nn.functional.normalize(users - pairs @ users / pairs.sum())
        return users, Hop(takers)(users) / torch.from_numpy(dataset.popularity[:, None] + _DOUBT).float()

    def _affinity(self, queries: Queries) -> Tensor:
        (users, items), codes = self._profiles, self.dataset.codes[queries.subjects]
        return queries.once(Audience, lambda: (users[codes] * torch.from_numpy(codes[:, None] >= 0)) @ items.T)

    def top(self, queries: Queries, k: int) -> np.ndarray:
        """All of the shortlist for a user with no history, and a sixteenth for the others."""
        affinity, fame = self._affinity(queries), torch.from_numpy(self.dataset.popularity).float()
        lists = [best_of(affinity * fame.sqrt(), k), best_of(fame.expand(len(queries), -1), k)]
        found = in_turn(lists, self.dataset.admits(queries, np.hstack(lists)), k)
        found[~self.dataset.are_cold(queries), k // 16 :] = -1
        return found

    def score(self, queries: Queries, candidates: np.ndarray) -> Tensor:
        return self._affinity(queries).gather(1, torch.from_numpy(candidates.clip(0)))

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        return {"cosine": self.score(queries, candidates) / self._profiles[1].norm(dim=1).clamp_min(1e-3)[candidates]}
