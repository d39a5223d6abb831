"""The re-ranker, or judge: small networks that weigh named features. Nothing here knows what a candidate is."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from geoselect.retrieval.interfaces import Columns, Queries
from geoselect.retrieval.stages import Arrays, joined
from geoselect.retrieval.storing import flattened, from_json, to_json
from geoselect.spaces import Stored, seeded

FOLDS = 4
OFFSET = "cold.offset"
"""This column is added to the score, and not weighed."""
_HIDDEN, _NARROW = 64, 16
_FARTHEST = 8.0
"""In deviations from the mean: evidence far beyond what fitting met counts as this far."""
_BATCH, _EPOCHS, _LEAST_STEPS, _MOST_STEPS, _RATE = 128, 8, 400, 800, 0.01
_DECAY, _RELATION_DECAY = 0.1, 2.0
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "fused": True, "amsgrad": False, "maximize": False}

Loss = Callable[[Tensor, Tensor], Tensor]
"""Takes scores [B, S] and their labels, as in `feature_shard`."""


def listwise_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy of each right candidate against the wrong ones of its list."""
    rivals = scores.masked_fill(labels >= 0, -1e4).logsumexp(1, keepdim=True)
    return (labels.relu() * nn.functional.softplus(rivals - scores)).sum(1).mean()


def pointwise_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """The logistic loss of each candidate by itself."""
    return (labels.abs() * nn.functional.softplus(-labels.sign() * scores)).sum(1).mean()


def log_shares(scores: Tensor, candidates: np.ndarray) -> Tensor:
    """The log of each candidate's share of its shortlist."""
    return scores.masked_fill(torch.from_numpy(candidates < 0), -1e4).log_softmax(1).clamp_min(-50)


def folds_of(subjects: np.ndarray) -> np.ndarray:
    """Queries of one subject tell of each other, so they share a fold. It is Knuth's multiplicative hash."""
    return (subjects.astype(np.int64) * 2654435761 >> 16) % FOLDS


def stacked(columns: Columns, names: Sequence[str], shape: tuple[int, ...]) -> Tensor:
    """[B, S, F]"""
    planes = np.empty((len(names), *shape), np.float32)
    for plane, name in zip(planes, names, strict=True):
        plane[:] = np.asarray(columns[name])
    return torch.from_numpy(planes).permute(1, 2, 0).contiguous()


def feature_shard(
    queries: Queries, names: Sequence[str], features: Tensor, labels: np.ndarray
) -> dict[str, np.ndarray]:
    """What a re-ranker learns from: features [B, S, F], and labels [B, S].

    A label is a weight above 0 for a right candidate, below 0 for a wrong one, and 0 for one that does not count.
    """
    lists = {"subjects": queries.subjects, "relations": queries.relations, "labels": labels.astype(np.float32)}
    return {"columns": to_json(list(names)), "folds": folds_of(queries.subjects), "features": features.numpy(), **lists}


class _Member(nn.Module):
    """A linear term, a linear term for each relation, and two hidden layers that also see the relation."""

    def __init__(self, features: int, relations: int) -> None:
        super().__init__()
        self.linear = nn.Parameter(torch.zeros(features))
        self.first = nn.Linear(features, _HIDDEN)
        self.rest = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(_HIDDEN, _NARROW), nn.ReLU(), nn.Linear(_NARROW, 1))
        self.by_group = nn.Parameter(torch.zeros(relations, features + _HIDDEN + 1))

    def forward(self, x: Tensor, relations: Tensor) -> Tensor:
        linear, hidden, bias = self.by_group.index_select(0, relations)[:, None].split([x.shape[-1], _HIDDEN, 1], -1)
        deep = self.rest(self.first(x) + hidden)
        return (deep + x @ (self.linear + 0.3 * linear).mT + bias)[..., 0]


class Reranker(Stored):
    """The mean of FOLDS members, each of which was fitted without one fold."""

    centre: Tensor
    spread: Tensor
    bounds: Tensor
    """[2, columns]: a column that describes the query is held to the range that the fit saw. Far outside it, as for a
    history shorter than any, it would drown out the candidates' own columns."""
    line: Tensor
    """A slope and a shift for the mean."""

    def __init__(self, columns: Sequence[str], relations: int, seed: int = 0) -> None:
        super().__init__()
        self.columns = list(columns)
        with seeded(seed):
            self.members = nn.ModuleList(_Member(len(columns), relations) for _ in range(FOLDS))
        self.register_buffer("centre", torch.zeros(len(columns)))
        self.register_buffer("spread", torch.ones(len(columns)))
        self.register_buffer("bounds", torch.tensor([[-torch.inf], [torch.inf]]).repeat(1, len(columns)))
        self.register_buffer("line", torch.tensor([1.0, 0.0]))

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | {"columns": to_json(self.columns)}

    @classmethod
    def from_arrays(cls, *parts: Arrays) -> Reranker:
        """From its `arrays()`, or from the results of `fit_fold` for every fold."""
        arrays = {name: array for each in parts for name, array in each.items()}
        reranker = cls(from_json(arrays["columns"]), len(arrays["members.0.by_group"]))
        return reranker.load_arrays({"bounds": reranker.bounds.numpy(), **arrays})

    def standardised(self, features: Tensor) -> Tensor:
        least, most = self.bounds - self.centre
        return (
            (features - self.centre).clamp_(least, most).div_(self.spread).clamp_(-_FARTHEST, _FARTHEST).nan_to_num_()
        )

    def offsets(self, features: Tensor) -> Tensor | float:
        return features[..., self.columns.index(OFFSET)].float() if OFFSET in self.columns else 0.0

    @torch.no_grad()
    def forward(self, queries: Queries, candidates: np.ndarray, columns: Columns, *, held_out: bool = False) -> Tensor:
        """The scores [B, S]. With `held_out`, each query's come from the one member that never saw it."""
        x = self.standardised(features := stacked(columns, self.columns, candidates.shape))
        votes = torch.stack([member(x, torch.tensor(queries.relations)) for member in self.members])
        scores = votes[folds_of(queries.subjects), np.arange(len(queries))] if held_out else votes.mean(0)
        return (scores + self.offsets(features)) * self.line[0] + self.line[1]


def fit_fold(
    shards: Sequence[Arrays], relations: int, loss: Loss, fold: int, seed: int, random: torch.Generator | None = None
) -> dict[str, np.ndarray]:
    """One member's part of a re-ranker; and in `held_out` [Q, S], its scores of its fold's lists and else 0."""
    features, asked, labels = (torch.from_numpy(joined(shards, name)) for name in ("features", "relations", "labels"))
    inside = torch.from_numpy(joined(shards, "folds") == fold)
    telling = (labels > 0).any(1) if loss is listwise_loss else (labels != 0).any(1)
    reranker = Reranker(from_json(shards[0]["columns"]), relations, seed)
    spaced = telling.nonzero()[:, 0][:: -(-int(telling.sum()) // 2000)]
    sample = features[spaced][labels[spaced] != 0].float()
    reranker.centre = sample.nanmean(0).nan_to_num()
    deviation = sample.where(~sample.isnan(), reranker.centre).std(0, correction=0)
    deviation[torch.tensor([name == OFFSET for name in reranker.columns])] = 0
    # What never varied has taught nothing, so it is silenced.
    reranker.spread = deviation.clamp_min(0.05).where(deviation > 0, torch.inf)
    if loss is listwise_loss:
        firsts = features[:, 0].float()
        of_query = (features[spaced] - firsts[spaced, None]).nan_to_num_()[labels[spaced] != 0].eq(0).all(0)
        reranker.bounds[:, of_query] = torch.stack(firsts.where(~firsts.isnan(), reranker.centre).aminmax(dim=0))[
            :, of_query
        ]
    member = reranker.members[fold]

    def scores(lists: Tensor) -> Tensor:
        return member(reranker.standardised(own := features[lists]), asked[lists]) + reranker.offsets(own)

    training = (telling & ~inside).nonzero()[:, 0]
    size = min(_BATCH * (1 if loss is listwise_loss else 8), max(8, _EPOCHS * len(training) // _LEAST_STEPS))
    random = random or torch.Generator().manual_seed(seed * FOLDS + fold)
    _descend(member, lambda lists: loss(scores(lists), labels[lists]), training, size, random)
    held_out = torch.zeros(labels.shape)
    with torch.no_grad():
        for lists in inside.nonzero()[:, 0].split(4 * _BATCH):
            held_out[lists] = scores(lists)
    common = {name: array for name, array in reranker.arrays().items() if not name.startswith("members.")}
    weights = {name: weight.numpy() for name, weight in member.state_dict().items()}
    return common | flattened({f"members.{fold}": weights}) | {"held_out": held_out.numpy()}


@torch.enable_grad()
def _descend(
    member: nn.Module, loss: Callable[[Tensor], Tensor], lists: Tensor, size: int, random: torch.Generator
) -> None:
    """AdamW, as a function: torch's optimiser classes import its compiler, which takes longer than this fit."""
    common = [weight for name, weight in member.named_parameters() if name != "by_group"]
    groups: list[tuple[list[Any], float]] = [(common, _DECAY), ([member.get_parameter("by_group")], _RELATION_DECAY)]
    moments = [[[torch.zeros_like(weight) for weight in weights] for _ in range(2)] for weights, _ in groups]
    steps = min(_EPOCHS * math.ceil(len(lists) / size), _MOST_STEPS)
    batches = (
        batch for _ in range(_EPOCHS) for batch in lists[torch.randperm(len(lists), generator=random)].split(size)
    )
    for step, batch in zip(range(steps), batches, strict=False):
        member.zero_grad()
        loss(batch).backward()
        rate = _RATE * min(1, (step + 1) / 20) * (1 - step / steps)
        for (weights, decay), (means, squares) in zip(groups, moments, strict=True):
            slopes, counts = [weight.grad for weight in weights], [torch.tensor(float(step)) for _ in weights]
            with torch.no_grad():
                adamw(weights, slopes, means, squares, [], counts, lr=rate, weight_decay=decay, **_ADAM)
