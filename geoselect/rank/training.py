"""Training a ranking model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from geoselect.errors import InputError
from geoselect.memory import rank_step, require_room
from geoselect.own import scored
from geoselect.rank.described import ContentRanker
from geoselect.rank.evaluation import Validation
from geoselect.rank.gated import GatedRanker
from geoselect.rank.growing import inherit
from geoselect.rank.interactions import Interactions
from geoselect.rank.model import RankModel
from geoselect.rank.own import OwnRanker
from geoselect.rank.sequence import SequenceRanker
from geoselect.rank.settings import STORED_METRICS, RankSettings
from geoselect.rank.smoothing import Smoothing
from geoselect.rank.solved import Solved
from geoselect.rank.spectral import directions
from geoselect.ranking import spans
from geoselect.spaces import UNSEEN_BIAS
from geoselect.spec import LogSize
from geoselect.tables.whole import Lookup
from geoselect.training import Training, gated_loss

POPULARITY = 0.6
"""An item's first bias is this times the log of its number of users."""
_ASKED_SHARE = 0.3
_PIECES = {"softmax": 128, "hinge": 8192}
"""Under smoothing, a step is computed in pieces of this many users or pairs."""


def untrained(data: Interactions, settings: RankSettings) -> RankModel:
    if settings.spec.reads_order and (data.events is None or data.events.lengths.max() < 2):
        raise InputError(f"model={settings.model} reads the order of events: give times, and users with two or more")
    model = settings.spec.model_class()(data.users, data.items, settings)
    if isinstance(model, Solved):
        model.remember(data)
        return model
    by_user, by_item = (
        np.bincount(x, minlength=n) for x, n in zip(data.train.T, (data.users, data.items), strict=True)
    )
    if isinstance(model, ContentRanker):
        model.read(data.content, settings.seed)
        assert data.content is not None
        by_item = by_item + data.content.described
    elif isinstance(model, SequenceRanker):
        model.read(data)
    elif isinstance(model, GatedRanker):
        if settings.starts_spectrally:
            _start_spectrally(model, data, by_item)
        # A user whom training never meets sits at the origin, where the items' biases decide.
        model.user_embeddings.data[np.flatnonzero(by_user == 0)] = 0
    model.item_biases.data[np.flatnonzero(by_item == 0)] = UNSEEN_BIAS
    return model


def _start_spectrally(model: GatedRanker, data: Interactions, by_item: np.ndarray) -> None:
    """Add the singular vectors to the random embeddings, and start the biases from the items' popularity."""
    settings, tables = model.settings, (model.user_embeddings, model.item_embeddings)
    for table, rows in zip(tables, directions(data.matrix(), model.pool.dimensions, settings.seed), strict=True):
        table.data += torch.from_numpy(rows)
    if settings.item_bias:
        model.item_biases.data[:, 0] = torch.from_numpy(POPULARITY * np.log(by_item.clip(1)) / settings.scale)


class RankTraining(Training[RankModel]):
    """Trains a `RankModel` and keeps the epoch with the best MAP. Negatives come from the training pairs' items."""

    _objective, _metrics = "map", STORED_METRICS

    def __init__(
        self, data: Interactions, settings: RankSettings, *, device: str = "cpu", distributed: bool = False
    ) -> None:
        settings.spec.memory(settings, LogSize(data.users, data.items, len(data.train)))  # May refuse so much data.
        if settings.spec.is_baseline:
            settings = settings.model_copy(update={"epochs": 1})
        model = untrained(data, settings)
        examples = len(data.train) if settings.loss == "hinge" else data.users
        require_room(model, device, {}, rank_step(settings, data.items, examples))
        model = model.to(device)
        if distributed:
            # Workers on different processors round the singular vectors differently.
            for table in model.parameters():
                torch.distributed.broadcast(table.data, 0)
        self._smoothing, x = None, data.matrix()
        if settings.smoothing and isinstance(model, GatedRanker):
            self._smoothing, self._share = Smoothing(model, x, distributed), _PIECES[settings.loss]
            self._never_idle = True
        paces = model.paces() if isinstance(model, SequenceRanker) else None
        super().__init__(model, settings, device, distributed, paces)
        self._lookup = self._smoothing.lookup(self._tables.lookup) if self._smoothing else self._tables.lookup
        self._validation, self._histories, self._data = Validation(data), x, data
        if isinstance(model, ContentRanker) and data.content is not None:
            data = Interactions(
                data.users, data.items, data.train[model.unhidden(data.content, data.train, [1])], data.valid
            )
            x = data.matrix()
        lengths = x.sum(1).astype(np.float64)
        self._typical, self._draws = np.sqrt(lengths[lengths > 0]).mean(), settings.candidates
        self._offer(data.train, x, lengths, np.flatnonzero(np.bincount(data.train[:, 1])))
        if isinstance(model, SequenceRanker) and data.events is not None:
            self._examples = model.windows_of(data.events)

    def _offer(self, pairs: np.ndarray, x: scipy.sparse.csr_array, lengths: np.ndarray, seen: np.ndarray) -> None:
        """Train from now on on these sorted pairs, which are the entries of `x`, with negatives from `seen`."""
        self._pairs, self._x, self._lengths, self._seen = pairs, x, lengths, seen
        self._keys, self._counts = (
            pairs[:, 0] * x.shape[1] + pairs[:, 1],
            np.bincount(pairs[:, 1], minlength=x.shape[1]),
        )
        hinge = self._model.settings.loss == "hinge"
        self._examples = np.arange(len(pairs)) if hinge else np.flatnonzero(np.diff(x.indptr))

    @classmethod
    def suited(cls, data: Interactions, **given: Any) -> RankSettings:
        """The given settings, and for the rest the defaults that suit the data's size and density."""
        return RankSettings(**RankSettings.plan(given, data.size)[-1])

    def start_from(self, model: RankModel) -> None:
        """Before the first epoch: take the weights of a model of the same form, whose ids keep their codes here."""
        mine = self._model
        if type(model) is not type(mine) or model.users > mine.users or model.items > mine.items:
            raise InputError("the model to start from must be of the same kind, and have no more ids than the data")
        inherit(mine, model, self._x)
        self._agree()

    def _train_epoch(self) -> float:
        if isinstance(self._model, Solved):
            return self._model.solve()
        with self._smoothing.epoch(self._tables) if self._smoothing else nullcontext():
            loss = super()._train_epoch()
        if isinstance(self._model, ContentRanker):
            self._model.user_embeddings.data.copy_(self._model.for_histories(self._histories).user_embeddings)
        return loss

    def _backward(self, rng: np.random.Generator, batch: np.ndarray, mine: slice) -> Tensor | float:
        if not self._smoothing:
            return super()._backward(rng, batch, mine)
        total: Tensor | float = 0.0
        # Not from `rng`, whose draws a worker without a piece would miss.
        seeds = [[self._settings.seed, self._epoch, 1, first] for first in batch[mine, 0]]
        with self._smoothing.step(np.unique(self._pairs[batch, 0] if self._model.settings.loss == "hinge" else batch)):
            for piece, seed in zip(batch[mine], seeds, strict=True):
                loss = self._loss(np.random.default_rng(seed), piece[:, None], slice(None)) / len(batch)
                loss.backward()
                total = total + loss.detach().double()
        return total

    def _loss(self, rng: np.random.Generator, batch: np.ndarray, mine: slice) -> Tensor:
        if isinstance(self._model, SequenceRanker):
            return self._next_items(self._model, rng, batch[:, 0], mine)
        return (self._hinge if self._model.settings.loss == "hinge" else self._softmax)(rng, batch[:, 0], mine)

    def _next_items(self, model: SequenceRanker, rng: np.random.Generator, runs: np.ndarray, mine: slice) -> Tensor:
        """Every event of the batch weighs the same, whichever worker has it."""
        events = self._data.events
        assert events is not None
        items, offset = self._seen, np.zeros(len(self._seen), np.float32)
        if len(self._seen) > self._draws:
            own = events.items[spans(runs[:, 0], runs[:, 1] + 1)[1]]
            items = np.union1d(own, rng.choice(self._seen, self._draws, replace=False, shuffle=False))
            absent = (1 - len(runs) / len(self._examples)) ** self._counts[items]
            offset = -np.log1p(-(1 - self._draws / len(self._seen)) * absent).astype(np.float32)
        loss = model.next_item_loss(events, runs[mine], (items, offset), self._data.repeats, self._lookup, self._noise)
        return loss * (len(runs) / len(runs[mine]) / runs[:, 1].sum())

    def _softmax(self, rng: np.random.Generator, users: np.ndarray, mine: slice) -> Tensor:
        """The cross-entropy of each user's items. A user with n of them weighs sqrt(n), as MAP weighs users alike."""
        (items, stands_for), own = self._candidates(rng, users), self._x[users[mine]].tocoo()
        rows, liked = own.coords
        column = np.empty(self._model.items, np.int64)
        column[items] = np.arange(len(items))
        weights = own.data / (np.sqrt(self._lengths[users[mine]])[rows] * self._typical * len(users[mine]))
        lookup = self._lookup
        if isinstance(self._model, ContentRanker):
            lookup, asked = self._from_content(self._model, users[mine], items, rows, column[liked])
            weights = weights * asked
        weight, offset = (self._tensor(x, np.float32) for x in (weights, np.log(stands_for)))
        places = self._tensor(rows.astype(np.int64) * len(items) + column[liked])

        def task_loss(scores: Tensor) -> Tensor:
            if len(self._seen) > self._draws:
                # A user's own items are certain to be there, so each stands for itself alone.
                scores = scores.flatten().index_add(0, places, offset[places % len(items)], alpha=-1).view_as(scores)
            return -(scores.log_softmax(1).flatten().index_select(0, places) * weight).sum()

        if not isinstance(self._model, OwnRanker):
            return self._gated_loss(task_loss, users[mine], items[None], offset, lookup)
        module, reg = self._model.module, self._model.settings.reg
        codes = self._tensor(users[mine]), self._tensor(items)
        loss = task_loss(scored(module, *codes, noise=self._noise) + offset)
        return loss + reg * module.penalty(*codes) if reg else loss

    def _from_content(
        self, model: ContentRanker, users: np.ndarray, items: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[Lookup, np.ndarray]:
        """About a third of a user's pairs are asked, and the others place the user. Gives which are asked."""
        asked = np.random.default_rng([self._settings.seed, self._epoch, *users[:1]]).random(len(rows)) < _ASKED_SHARE
        v = model.tower(self._tensor(items), self._noise)
        given = torch.nn.functional.normalize(v).index_select(0, self._tensor(columns[~asked]))
        u = model.users_of(v.new_zeros(len(users), v.shape[1]).index_add(0, self._tensor(rows[~asked]), given))

        def lookup(table: Tensor, index: Tensor) -> Tensor:
            return u if table is model.user_embeddings else v if table is model.item_embeddings else table[index]

        return lookup, asked & (np.bincount(rows, ~asked)[rows] > 0)

    def _candidates(self, rng: np.random.Generator, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sorted items that include all of the users', and how many items each stands for in the softmax's sum.

        That is one over its chance to be drawn or to be another user's, so the users' items serve as rivals too.
        """
        count = self._draws
        if len(self._seen) <= count:
            return self._seen, np.ones(len(self._seen))
        items = np.union1d(self._x[users].indices, rng.choice(self._seen, count, replace=False, shuffle=False))
        nobodys = (1 - (len(users) - 1) / max(1, len(self._examples) - 1)) ** self._counts[items]
        return items, 1 / (1 - (1 - count / len(self._seen)) * nobodys)

    def _hinge(self, rng: np.random.Generator, rows: np.ndarray, mine: slice) -> Tensor:
        """max(0, margin + s(u, negative) - s(u, v)). The paper's eq. 17 prints the two scores the other way round."""
        settings, pairs = self._model.settings, self._pairs[rows]
        weight = self._tensor(self._x.data[rows[mine]], np.float32)
        negatives = self._seen[rng.integers(len(self._seen), size=(len(pairs), settings.negatives))][mine]
        keys = pairs[mine, :1] * self._model.items + negatives
        liked = self._tensor(self._keys.take(np.searchsorted(self._keys, keys), mode="clip") == keys).bool()

        def task_loss(scores: Tensor) -> Tensor:
            hardest = scores[:, 1:].masked_fill(liked, -torch.inf).amax(1)
            return (weight * (settings.margin + hardest - scores[:, 0]).relu()).mean()

        return self._gated_loss(task_loss, pairs[mine, 0], np.hstack([pairs[mine, 1:], negatives]))

    def _gated_loss(
        self,
        task_loss: Callable[[Tensor], Tensor],
        users: np.ndarray,
        items: np.ndarray,
        offset: Tensor | float = 0.0,
        lookup: Lookup | None = None,
    ) -> Tensor:
        """`task_loss` takes `offset` plus the scores [B, M] of the users' own items [B, M] or of shared ones [1, M]."""
        model, lookup = self._model, lookup or self._lookup
        assert isinstance(model, GatedRanker)
        settings, asked, offered = model.settings, self._tensor(users), self._tensor(items.ravel())
        u, v = lookup(model.user_embeddings, asked), lookup(model.item_embeddings, offered).view(*items.shape, -1)
        bias = settings.scale * lookup(model.item_biases, offered).view(items.shape) + offset
        distances, choice = model._distances(
            asked,
            model._tangent(u),
            model._tangent(v),
            lookup,
            everywhere=settings.trains_all_spaces,
            noise=self._noise,
        )
        loss = gated_loss(
            lambda scores: task_loss(bias.add(scores.view(len(users), -1), alpha=settings.scale)),
            distances,
            choice,
            settings,
        )
        if settings.reg > 0:
            loss = loss + settings.reg * (u.square().sum(-1).mean() + v.square().sum(-1).mean())
        return loss

    def _validate(self) -> Mapping[str, float]:
        if isinstance(self._model, SequenceRanker) and self._data.events is not None:
            self._model.place(self._data.events)
        return self._validation(self._model, self._worker, self._workers, self._sum_over_workers)
