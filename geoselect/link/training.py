"""Training a link model."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from geoselect import fast
from geoselect.link.baselines import Baseline
from geoselect.link.evaluation import METRICS, directed_ranks, summarise
from geoselect.link.graph import Graph, both_directions, known_answers
from geoselect.link.model import LinkModel
from geoselect.link.recipes import BASELINES
from geoselect.link.settings import LinkSettings
from geoselect.rows import Lookup, read
from geoselect.training import UNSEEN_BIAS, Training, gated_loss


def _task_loss(scores: Tensor, wrong: Tensor, kind: str) -> Tensor:
    """`scores` [B, 1 + M] has the true tail first. `wrong` [B, 1 + M] marks the negatives that are not that tail."""
    if kind == "softmax":
        rivals = scores.masked_fill(~wrong, -torch.inf)
        return -torch.cat([scores[:, :1], rivals[:, 1:]], 1).log_softmax(1)[:, 0].mean()
    total = nn.functional.softplus(-scores[:, 0]).sum() + (nn.functional.softplus(scores) * wrong).sum()
    return total / scores.numel()


def batch_loss(
    model: LinkModel, triples: Tensor, negatives: Tensor, lookup: Lookup = read, noise: torch.Generator | None = None
) -> Tensor:
    """The loss of triples [B, 3], in G equal groups that each share a row of negatives [G, M]."""
    settings, pool = model.settings, model.pool
    heads, relations, tails = triples.unbind(1)
    index, sizes = torch.cat([heads, tails, negatives.flatten()]), [len(heads), len(tails), negatives.numel()]
    head_rows, tail_rows, negative_rows = lookup(model.embeddings, index).split(sizes)
    head_bias, tail_bias, negative_bias = lookup(model.biases, index).split(sizes)

    asked = model._queries(head_rows, relations, lookup, everywhere=settings._trains_all_spaces, noise=noise)
    where, size = (pool, asked.spaces, asked.curvature, asked.points), len(triples) // len(negatives)
    to_negatives = fast.shared_distances if size > 1 else fast.own_distances
    distances = torch.cat(
        [
            fast.own_distances(*where, tail_rows[:, None]),
            to_negatives(*where, negative_rows.view(*negatives.shape, -1)),
        ],
        2,
    )
    shared_bias = negative_bias[:, 1].view_as(negatives).repeat_interleave(size, 0)
    bias = head_bias[:, :1] + torch.cat([tail_bias[:, 1:], shared_bias], 1)
    wrong = nn.functional.pad(negatives.repeat_interleave(size, 0) != tails[:, None], (1, 0))

    def task_loss(scores: Tensor) -> Tensor:
        return _task_loss(settings.scale * (scores + bias), wrong, settings.loss)

    return gated_loss(task_loss, distances, asked.choice, settings)


class LinkTraining(Training[LinkModel | Baseline]):
    """Trains a `LinkModel` on a graph's triples and their reciprocals, and keeps the epoch with the best MRR.

    Negatives come from the entities of the training triples, and validation is filtered by `train` and `valid`.
    """

    _objective, _metrics = "mrr", METRICS

    def __init__(self, graph: Graph, settings: LinkSettings, *, device: str = "cpu", distributed: bool = False) -> None:
        self._examples = both_directions(graph.train, graph.relations)
        seen = np.bincount(self._examples[:, 0], minlength=graph.entities) > 0
        model = (Baseline if settings.model in BASELINES else LinkModel)(graph.entities, graph.relations, settings)
        model.biases.detach()[torch.from_numpy(~seen), 1] = UNSEEN_BIAS
        super().__init__(model, settings, device, distributed)
        self._seen, self._share = np.flatnonzero(seen), settings.share
        self._valid = both_directions(graph.valid, graph.relations)
        self._known = known_answers(np.concatenate([graph.train, graph.valid]), graph.relations)

    def _loss(self, rng: np.random.Generator, batch: np.ndarray, mine: slice) -> Tensor:
        negatives = self._seen[rng.integers(len(self._seen), size=(len(batch), self._model.settings.negatives))]
        triples = self._tensor(batch[mine]).flatten(0, 1)
        if isinstance(self._model, Baseline):
            return self._model.loss(triples, self._tensor(negatives[mine]), self._optimiser.lookup, self._noise)
        return batch_loss(self._model, triples, self._tensor(negatives[mine]), self._optimiser.lookup, self._noise)

    def _validate(self) -> Mapping[str, float]:
        if len(self._valid) == 0:
            return {}
        ranks = np.zeros(len(self._valid))
        mine = slice(self._worker, None, self._workers)
        ranks[mine] = directed_ranks(self._model, self._valid[mine], self._known)
        return summarise(self._sum_over_workers(ranks))
