"""A new user's embedding in a gated ranker, by a few steps whose sizes are fitted on the trained users."""

from __future__ import annotations

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from geoselect.rank.gated import GatedRanker
from geoselect.rank.hops import Hop, powers, scaled
from geoselect.ranking import chunks

_STEPS, _MOST_USERS, _MOST_SCORES = 4, 1024, 1 << 25
_SHORT_SHARE, _DOUBTS = 0.25, (2.0, 32.0)
"""This share of the examples keeps only a few of its items. With n items, a slope counts n / (n + doubt)."""
_RIDGE = 1e-4


class Descent:
    """Supervised descent (Xiong and De la Torre, 2013).

    The slope of a user's softmax loss is about the mean of their items, less the mean that the model expects of them.
    A step mixes that slope with the embedding so far, along each principal axis of the items. The mixtures are those
    that lead a sample of the trained users nearest to their own embeddings, so they suit any loss, pool or smoothing.
    """

    @torch.no_grad()
    def __init__(self, model: GatedRanker, x: scipy.sparse.csr_array) -> None:
        items, counts = model._tangent(model.item_embeddings.detach()), x.sum(0)
        self._model = model.with_attributes(
            item_embeddings=items, settings=model.settings.model_copy(update={"radius": 0.0})
        )
        self._tangent, self._rarity = model._tangent, powers(counts, -0.5)
        shares = torch.tensor(counts / counts.sum(), dtype=torch.float32)
        apart = items - shares @ items
        self._axes = torch.linalg.eigh((apart.T * shares @ apart).double()).eigenvectors.float()
        self._items, random = items @ self._axes, np.random.default_rng(0)
        size = min(_MOST_USERS, max(128, _MOST_SCORES // model.items))
        users = torch.from_numpy(random.permutation(np.flatnonzero(np.diff(x.indptr)))[:size])
        self._examples = model._tangent(model.user_embeddings.detach()[users])
        self._routes = None if model.routes is None else model.routes.detach()[users]
        self._at_the_origin = self._expected(torch.zeros_like(self._items[:1]))
        self._mixtures: list[Tensor] = []
        short = users[: int(_SHORT_SHARE * len(users))]
        examples = scipy.sparse.vstack([x[users.numpy()], _shortened(x[short.numpy()], random)], format="csr")
        self._descend(examples, torch.cat([self._examples, self._examples[: len(short)]]) @ self._axes)

    @torch.no_grad()
    def __call__(self, x: scipy.sparse.csr_array) -> GatedRanker:
        """A model whose users have the histories x [B, items]."""
        return self._with_users(self._descend(x))

    def _with_users(self, rows: Tensor) -> GatedRanker:
        """`rows` are along the axes. Under a gate by user, a newcomer takes the spaces of the nearest example."""
        tables = {"user_embeddings": self._tangent(rows @ self._axes.T)}
        if self._routes is not None:
            tables["routes"] = self._routes[torch.cdist(tables["user_embeddings"], self._examples).argmin(1)]
        return self._model.with_attributes(users=len(rows), **tables)

    def _expected(self, rows: Tensor) -> Tensor:
        model = self._with_users(rows)
        pieces = chunks(len(rows), model.items, None)
        return torch.cat([model.scores(np.arange(len(rows))[piece]).softmax(1) @ self._items for piece in pieces])

    def _descend(self, x: scipy.sparse.csr_array, goal: Tensor | None = None) -> Tensor:
        """With a `goal`, each step's mixture is first fitted to it."""
        liked = Hop(x)(self._items) / torch.from_numpy(x.sum(1)).clamp_min(1e-9)[:, None]
        smoothed = torch.nn.functional.normalize(
            Hop(scaled(x, np.ones(len(liked), np.float32), self._rarity))(self._items)
        )
        lengths = torch.tensor(np.diff(x.indptr), dtype=torch.float32)[:, None]
        trust = [lengths / (lengths + doubt) for doubt in _DOUBTS]
        rows = before = torch.zeros_like(liked)
        for step in range(_STEPS):
            slope = liked - (self._expected(rows) if step else self._at_the_origin)
            parts = [each * part for each in trust for part in (slope, rows, smoothed)]
            terms = torch.stack([*parts, before, torch.ones_like(rows)], -1)
            if goal is not None:
                self._mixtures.append(_mixture(terms, goal))
            before, rows = rows, self._tangent((terms * self._mixtures[step]).sum(-1))
        return rows


def _mixture(terms: Tensor, goal: Tensor) -> Tensor:
    """[D, T]: for each axis, the ridge regression of `goal` [n, D] on `terms` [n, D, T]."""
    design = terms.transpose(0, 1).double()
    gram = design.mT @ design
    gram.diagonal(dim1=1, dim2=2).mul_(1 + _RIDGE + len(gram[0]) / len(goal) ** 2).add_(1e-12)
    return torch.linalg.solve(gram, design.mT @ goal.T.double()[..., None])[..., 0].float()


def _shortened(x: scipy.sparse.csr_array, random: np.random.Generator) -> scipy.sparse.csr_array:
    """Each row with 1 to 16 of its entries."""
    rows, columns = x.tocoo().coords
    order = np.lexsort((random.random(len(rows)), rows))
    kept = order[np.arange(len(rows)) - x.indptr[rows] < np.round(2 ** random.uniform(0, 4, x.shape[0]))[rows]]
    return scipy.sparse.csr_array((x.data[kept], (rows[kept], columns[kept])), x.shape)
