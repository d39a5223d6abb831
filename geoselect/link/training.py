"""Training a link model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from geoselect.errors import InputError
from geoselect.link.baselines import Baseline
from geoselect.link.evaluation import METRICS, Validation
from geoselect.link.graph import Graph, both_directions, loopless
from geoselect.link.growing import inherit
from geoselect.link.loss import batch_loss
from geoselect.link.model import LinkModel
from geoselect.link.scorer import Embedded, LinkScorer
from geoselect.link.settings import LinkSettings
from geoselect.link.step import FusedStep
from geoselect.memory import link_step, require_room
from geoselect.spaces import UNSEEN_BIAS
from geoselect.tables.whole import Pace
from geoselect.tower import ReadsContent
from geoselect.training import Training

ROWWISE = {"embeddings": Pace(rule="rowwise"), "angles": Pace(8)}
"""An angle has radians to travel and a coordinate some hundredths. The factor was chosen on validation data."""


def untrained(entities: int, relations: int, settings: LinkSettings) -> Embedded:
    return settings.spec.model_class()(entities, relations, settings)


class LinkTraining(Training[Embedded]):
    """Trains a `LinkModel` on a graph's triples and their reciprocals, and keeps the epoch with the best MRR.

    Negatives come from the entities of the training triples, and validation is filtered by `train` and `valid`.
    """

    _objective, _metrics = "mrr", METRICS

    def __init__(self, graph: Graph, settings: LinkSettings, *, device: str = "cpu", distributed: bool = False) -> None:
        if settings.spec.is_baseline:
            settings = settings.model_copy(update={"epochs": 1})
        model, seen = untrained(graph.entities, graph.relations, settings), graph.degrees() > 0
        train, placed = graph.train, seen
        if isinstance(model, ReadsContent):
            model.read(content := graph.content, settings.seed)
            assert content is not None
            train, placed = train[model.unhidden(content, train, [0, 2])], seen | content.described
            seen = np.isin(np.arange(graph.entities), train[:, ::2])
        model.biases.detach()[torch.from_numpy(~placed), 1] = UNSEEN_BIAS
        self._take(model, graph, device, distributed)
        self._validation = Validation(graph)
        self._offer(train, np.flatnonzero(seen))

    def _take(self, model: Embedded, graph: Graph, device: str, distributed: bool) -> None:
        settings = model.settings
        if not settings.self_answers:
            model.loopless = torch.from_numpy(loopless(graph.train, graph.relations))
        self._loopless = np.tile(model.loopless.numpy(), 2)
        adagrad = {name: Pace(rule="adagrad") for name, _ in model.named_parameters()}
        paces = {"rowwise": ROWWISE, "adagrad": adagrad}.get(settings.optimiser)
        require_room(model, device, paces or {}, link_step(settings, model.entities, 2 * len(graph.train)))
        super().__init__(model, settings, device, distributed, paces)
        self._share = settings.share
        self._fused: FusedStep | None = None
        sampled = settings.loss != "cross_entropy"
        if (
            isinstance(model, LinkModel)
            and sampled
            and not any(model.pool.inner)
            and (kernel := model.kernels.link_gradients)
        ):
            self._fused = FusedStep(model, self._tables, self._noise, kernel)

    def _offer(self, triples: np.ndarray, seen: np.ndarray) -> None:
        """Train on these from now on, with negatives from the `seen` entities."""
        entities, relations = self._model.entities, self._model.relations
        self._examples, self._seen = both_directions(triples, relations), seen
        if self._model.settings.hard_negatives:
            pairs = np.unique(self._examples[:, 1] * entities + self._examples[:, 2])
            self._answers = pairs % entities
            self._first_answer = np.searchsorted(pairs, np.arange(2 * relations + 1) * entities)

    @classmethod
    def suited(cls, graph: Graph, **given: Any) -> LinkSettings:
        """The given settings, and for the rest the defaults that suit the graph's size and density."""
        return LinkSettings(**LinkSettings.plan(given, graph.size)[-1])

    def start_from(self, model: LinkScorer) -> None:
        """Before the first epoch: take the weights of a model of the same form, whose ids keep their codes here."""
        mine = self._model
        if type(model) is not type(mine) or model.entities > mine.entities or model.relations > mine.relations:
            raise InputError("the model to start from must be of the same kind, and have no more ids than the graph")
        assert isinstance(model, Embedded)
        if not mine.settings.spec.is_baseline:
            inherit(mine, model, self._examples[: len(self._examples) // 2])
            self._agree()

    def _train_epoch(self) -> float:
        if self._settings.spec.is_baseline:
            return self._model.solve(self._tensor(self._examples))
        return super()._train_epoch()

    def _draw(self, rng: np.random.Generator, batch: np.ndarray, mine: slice) -> tuple[np.ndarray, np.ndarray]:
        """This worker's triples, each followed by its hard negatives, and its groups' shared negatives."""
        settings = self._model.settings
        shared = self._seen[rng.integers(len(self._seen), size=(len(batch), settings.negatives))]
        if settings.hard_negatives:
            first, stop = self._first_answer[batch[..., 1:2]], self._first_answer[batch[..., 1:2] + 1]
            places = first + rng.random((*batch.shape[:2], settings.hard_negatives)) * (stop - first)
            batch = np.concatenate([batch, self._answers[np.minimum(places.astype(np.int64), stop - 1)]], 2)
        return batch[mine].reshape(-1, batch.shape[2]), shared[mine]

    def _candidates(self, rng: np.random.Generator, batch: np.ndarray) -> tuple[Tensor, Tensor]:
        """Sorted entities that include the batch's answers, and the log of how many entities each stands for."""
        count, candidates, offset = self._model.settings.candidates, self._seen, np.zeros(len(self._seen))
        if 0 < count < len(self._seen):
            # An entity is a strong rival of its own answers, which a draw would seldom meet.
            own = np.union1d(batch[..., 2], batch[~self._loopless[batch[..., 1]], 0])
            candidates = np.union1d(own, rng.choice(self._seen, count, replace=False, shuffle=False))
            offset = np.full(len(candidates), np.log(len(self._seen) / count))
            offset[np.searchsorted(candidates, own)] = 0
        return self._tensor(candidates), self._tensor(offset, np.float64).to(self._model.biases)

    def _loss(self, rng: np.random.Generator, batch: np.ndarray, mine: slice) -> Tensor:
        if self._model.settings.loss == "cross_entropy":
            given = self._tensor(batch[mine].reshape(-1, 3)), *self._candidates(rng, batch)
            return self._model._cross_entropy(*given, self._tables.lookup, self._noise)
        triples, shared = map(self._tensor, self._draw(rng, batch, mine))
        if isinstance(self._model, Baseline):
            return self._model.loss(triples, shared, self._tables.lookup, self._noise)
        assert isinstance(self._model, LinkModel)
        return batch_loss(self._model, triples, shared, self._tables.lookup, self._noise)

    def _backward(self, rng: np.random.Generator, batch: np.ndarray, mine: slice) -> Tensor | float:
        if self._fused is None:
            return super()._backward(rng, batch, mine)
        return self._fused(*self._draw(rng, batch, mine), len(batch[mine]) / len(batch))

    def _validate(self) -> Mapping[str, float]:
        return self._validation(self._model, slice(self._worker, None, self._workers), self._sum_over_workers)
