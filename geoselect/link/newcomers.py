"""Rows for entities that training never saw, solved from a few of their triples with all else held fixed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import scipy.sparse.csgraph
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect.errors import InputError
from geoselect.gate import combine
from geoselect.link.baselines import Baseline
from geoselect.link.graph import both_directions, checked, query_keys
from geoselect.link.model import LinkModel
from geoselect.link.scorer import Embedded, LinkScorer
from geoselect.ranking import chunks
from geoselect.spaces import UNSEEN_BIAS

_STEPS, _RATE, _PRIOR = 40, 0.3, 1.0
"""Adam's steps and first rate, in deviations of the trained rows, and the weight of the prior."""
_GROUP = 256
"""So many newcomers are solved together."""
_MOST_QUERIES, _MOST_RIVALS, _MOST_FOR_PRIOR = 4096, 1024, 8192
_MOST_FACTS = 1024
"""A newcomer with more triples is solved from a sample of them."""
_AT_ONCE = 1024

Against = Callable[[Tensor], Tensor]
"""From candidates' rows [M, D + 2] to the scores [B, M] of some queries."""


def _asking(model: Embedded, heads: Tensor, relations: Tensor) -> Against:
    """A row is an embedding and then its two biases. A head's bias changes no softmax, and is left out."""
    if isinstance(model, Baseline):
        queries = model._query(heads[:, :-2], model._vectors(model.operators.detach()[relations]))
        return lambda tails: model._compare(queries, tails[:, :-2])
    assert isinstance(model, LinkModel)
    asked = model._queries(heads[:, :-2], relations, lambda table, index: table.detach()[index])

    def against(tails: Tensor) -> Tensor:
        distances = model.kernels.shared_distances(asked.place, asked.points, tails[None, :, :-2])
        return model.settings.scale * (combine(distances, model.settings.combine, asked.choice) + tails[:, -1])

    return against


def _rows(model: Embedded, entities: np.ndarray) -> Tensor:
    return torch.cat([model.embeddings.detach()[entities], model.biases.detach()[entities]], 1)


class LinkFoldIn:
    """Extends a trained model to newcomers. It keeps what it learns of `train` [n, 3], so a second call is quicker.

    A newcomer's row makes its triples likely under a softmax over all entities, asked from either end. It is also a
    rival in the training graph's own queries, or it would come to answer them all. The prior is the normal
    distribution of the trained rows.
    """

    def __init__(self, model: LinkScorer, train: ArrayLike) -> None:
        if not isinstance(model, LinkModel | Baseline):
            raise InputError(
                f"model={model.settings.model} cannot solve for a new entity: train it with the new triples"
            )
        self._model, self._train = model, checked("train", train, model.entities, model.relations)
        self._degree = np.bincount(self._train[:, ::2].ravel(), minlength=model.entities)

    @cached_property
    def _prior(self) -> tuple[Tensor, Tensor]:
        """The trained rows' mean [D + 2], and a root [D + 2, D + 2] of their covariance."""
        seen = np.flatnonzero(self._degree)
        rows = _rows(self._model, seen[:: -(-len(seen) // _MOST_FOR_PRIOR)])
        apart = rows - rows.mean(0)
        values, vectors = torch.linalg.eigh((apart.T @ apart).double() / len(rows))
        return rows.mean(0), (vectors * values.clamp_min(0).sqrt()).T.float()

    @cached_property
    def _counts(self) -> tuple[np.ndarray, np.ndarray]:
        """Training's queries as keys, and the number of answers to each."""
        relations = self._model.relations
        return np.unique(query_keys(both_directions(self._train, relations), relations), return_counts=True)

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A priority sample (Duffield et al., 2007) of those: keys, the answers that each stands for, and `_sums`."""
        keys, counts = self._counts
        priority = counts / (1 - np.random.default_rng(0).random(len(keys)))
        least = np.sort(priority)[-_MOST_QUERIES - 1] if len(keys) > _MOST_QUERIES else 0
        drawn = priority > least
        return keys[drawn], np.maximum(counts[drawn], least), self._sums(self._model, keys[drawn])

    def _sums(self, model: Embedded, keys: np.ndarray) -> np.ndarray:
        """The log of each query's softmax denominator, without the query's own entity."""
        heads, relations = np.divmod(keys, 2 * model.relations)
        out = np.empty(len(keys), np.float32)
        for piece in chunks(len(keys), model.entities, None):
            scores = model.scores(heads[piece], relations[piece])
            out[piece] = scores.scatter_(1, torch.from_numpy(heads[piece, None]), UNSEEN_BIAS).logsumexp(1)
        return out

    def model_for(self, given: ArrayLike, entities: int | None = None) -> LinkScorer:
        """A model of `entities` entities, in which those of `given` [n, 3] that `train` lacks have solved rows.

        Every other row is this model's. New codes follow its own, and by default end with the last that is given.
        """
        old = self._model
        count = max(old.entities, entities or 1 + int(np.asarray(given).reshape(-1, 3)[:, ::2].max(initial=0)))
        facts = np.unique(checked("given", given, count, old.relations), axis=0)
        placed, added = np.pad(self._degree > 0, (0, count - old.entities)), (0, 0, 0, count - old.entities)
        loopless = old.loopless.clone()
        loopless[facts[facts[:, 0] == facts[:, 2], 1]] = False
        if count == old.entities and placed[facts[:, ::2]].all():
            return old.with_attributes(loopless=loopless)
        tables = {
            name: torch.nn.functional.pad(getattr(old, name).detach(), added) for name in ("embeddings", "biases")
        }
        tables["biases"][old.entities :, 1] = UNSEEN_BIAS
        model, directed = (
            old.with_attributes(entities=count, loopless=loopless, **tables),
            both_directions(facts, old.relations),
        )
        for group in _groups(facts, placed):
            placed[group] = True
            own = directed[np.isin(directed[:, 0], group) & placed[directed[:, 2]] & (directed[:, 0] != directed[:, 2])]
            placed[group] = False
            rows = self._solve(model, group, _few_of_each(own), np.flatnonzero(placed))
            model.embeddings.data[group], model.biases.data[group] = rows[:, :-2], rows[:, -2:]
            placed[group] = True
        return model

    @torch.enable_grad()
    def _solve(self, model: Embedded, group: np.ndarray, facts: np.ndarray, others: np.ndarray) -> Tensor:
        """The group's rows. `facts` have a head in the sorted `group`, and a tail in it or among the `others`."""
        (mean, root), random = self._prior, np.random.default_rng(0)
        z = torch.zeros(len(group), len(root), requires_grad=True)
        optimiser = torch.optim.Adam([z], betas=(0.7, 0.99))
        answering = list(self._as_answers(model, group, facts[~np.isin(facts[:, 2], group)]))
        for step in range(_STEPS):
            rows = (mean + z @ root).detach().requires_grad_()
            losses = [*answering, *_as_askers(model, group, facts, others, random)]
            slope = torch.stack([torch.autograd.grad(loss(rows), rows)[0] for loss in losses]).sum(0)
            z.grad, optimiser.param_groups[0]["lr"] = slope @ root.T + _PRIOR * z.detach(), _RATE * (1 - step / _STEPS)
            optimiser.step()
        return mean + z.detach() @ root

    def _as_answers(self, model: Embedded, group: np.ndarray, facts: np.ndarray) -> Iterator[Against]:
        """Parts of the loss of placed entities' queries: those that the group answers, and a sample of the rest."""
        turned = both_directions(facts, model.relations)[len(facts) :]
        turned[:, 1] %= 2 * model.relations
        own, places, added = np.unique(query_keys(turned, model.relations), return_inverse=True, return_counts=True)
        (trained, counts), (drawn, stands_for, sums) = self._counts, self._sample
        at, rest = np.searchsorted(trained, own).clip(max=len(trained) - 1), ~np.isin(drawn, own)
        keys = np.concatenate([own, drawn[rest]])
        weights = torch.tensor(np.concatenate([added + counts[at] * (trained[at] == own), stands_for[rest]])).float()
        denominators = torch.from_numpy(np.concatenate([self._sums(model, own), sums[rest]]))
        right = torch.zeros(len(keys), len(group))
        right[places, np.searchsorted(group, turned[:, 2])] = 1
        for piece in chunks(len(keys), 0, _AT_ONCE):
            heads, relations = np.divmod(keys[piece], 2 * model.relations)
            with torch.no_grad():
                against = _asking(model, _rows(model, heads), torch.from_numpy(relations))

            def loss(rows: Tensor, against: Against = against, piece: slice = piece) -> Tensor:
                scores = against(rows)
                whole = torch.logaddexp(scores.logsumexp(1), denominators[piece])
                return weights[piece] @ whole - (right[piece] * scores).sum()

            yield loss


def _as_askers(
    model: Embedded, group: np.ndarray, facts: np.ndarray, others: np.ndarray, random: np.random.Generator
) -> Iterator[Against]:
    """Parts of the loss of the group's own queries, against their answers, the group and a draw of the others."""
    keys, places = np.unique(query_keys(facts, model.relations), return_inverse=True)
    for piece in chunks(len(keys), 0, _AT_ONCE):
        inside = (places >= piece.start) & (places < piece.stop)
        (heads, relations), answers = np.divmod(keys[piece], 2 * model.relations), facts[inside, 2]
        certain = np.setdiff1d(answers, group)
        rest = np.setdiff1d(others, certain, assume_unique=True)
        drawn = random.choice(rest, min(len(rest), _MOST_RIVALS), replace=False)
        fixed, column = np.concatenate([certain, drawn]), np.empty(model.entities, np.int64)
        column[np.concatenate([group, fixed])] = np.arange(len(group) + len(fixed))
        offset = torch.zeros(len(heads), len(group) + len(fixed))
        offset[:, len(group) + len(certain) :] = np.log(max(1, len(rest) / _MOST_RIVALS))
        offset[np.arange(len(heads)), column[heads]] = UNSEEN_BIAS
        asked, pairs = (column[heads], torch.from_numpy(relations)), (places[inside] - piece.start, column[answers])

        def loss(rows: Tensor, parts: tuple = (asked, _rows(model, fixed), offset, pairs)) -> Tensor:
            (askers, relations), rivals, offset, pairs = parts
            scores = _asking(model, rows[askers], relations)(torch.cat([rows, rivals])) + offset
            return -scores.log_softmax(1)[pairs].sum()

        yield loss


def _groups(facts: np.ndarray, placed: np.ndarray) -> list[np.ndarray]:
    """The newcomers, those nearest to the trained graph first, so that each finds something to hold on to."""
    new = np.unique(facts[:, ::2][~placed[facts[:, ::2]]])
    ends = np.where(placed[facts[:, ::2]], len(new), np.searchsorted(new, facts[:, ::2]))
    links = scipy.sparse.csr_array((np.ones(len(ends)), tuple(ends.T)), (len(new) + 1,) * 2)
    steps = scipy.sparse.csgraph.dijkstra(links, directed=False, indices=len(new), unweighted=True)
    order = new[np.argsort(steps[:-1], kind="stable")]
    return [np.sort(order[piece]) for piece in chunks(len(new), 0, _GROUP)]


def _few_of_each(facts: np.ndarray) -> np.ndarray:
    facts = np.random.default_rng(0).permutation(facts)
    facts = facts[np.argsort(facts[:, 0], kind="stable")]
    return facts[np.arange(len(facts)) - np.searchsorted(facts[:, 0], facts[:, 0]) < _MOST_FACTS]
