"""Smoothing embeddings over the training graph, in the tangent space at the origin."""

from __future__ import annotations

import scipy.sparse
import torch
from torch import Tensor, nn

from geoselect.rank.gated import GatedRanker
from geoselect.rank.hops import Hop, normalised
from geoselect.tables.columns import Columns
from geoselect.tables.whole import Lookup, Pace

PACES = dict.fromkeys(("sources.0", "sources.1"), Pace(exchanged=False))


class Smoothing:
    """Makes a model's embeddings A^hops times tables of `sources`, which are learned in their place.

    A is the normalised adjacency matrix of users and items. LightGCN (He et al., 2020) takes the mean of its powers
    from 0 on; the last alone validates better here. A hop costs as much as the whole graph, so a step is large, and
    its pieces add up their gradients by the embeddings before those travel back.

    A hop treats every column alike, so each of several workers spreads and learns only some columns of the sources.
    """

    def __init__(self, model: GatedRanker, x: scipy.sparse.csr_array, distributed: bool) -> None:
        self._tables, self._hops = (model.user_embeddings, model.item_embeddings), model.settings.smoothing
        r, device = normalised(x), model.item_biases.device
        self._to_users, self._to_items = Hop(r, device), Hop(r.T, device)
        model.sources = self._sources = nn.ParameterList(table.data.clone() for table in self._tables)
        for table in self._tables:
            table.requires_grad_(False)
        self._grads = [torch.zeros_like(table) for table in self._tables]
        self._columns = Columns(self._tables) if distributed else None
        self._wide = [torch.zeros_like(table[: None if distributed else 0]) for table in self._tables]

    def _spread(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        for _ in range(self._hops if users.numel() else 0):
            users, items = self._to_users(items), self._to_items(users)
        return users, items

    @torch.no_grad()
    def forward(self) -> None:
        """Bring the model's embeddings up to date."""
        if columns := self._columns:
            columns.fill(self._tables, self._spread(*(each[:, columns.mine].contiguous() for each in self._sources)))
            return
        for table, rows in zip(self._tables, self._spread(*self._sources), strict=True):
            table.data = rows

    def lookup(self, otherwise: Lookup) -> Lookup:
        """A lookup that gathers the gradients by the embeddings."""

        def lookup(table: Tensor, index: Tensor) -> Tensor:
            grad = next((grad for own, grad in zip(self._tables, self._grads, strict=True) if own is table), None)
            if grad is None:
                return otherwise(table, index)

            def gather(rows: Tensor) -> None:
                grad.index_add_(0, index, rows)

            found = table.index_select(0, index).requires_grad_()
            found.register_hook(gather)
            return found

        return lookup

    def backward(self) -> None:
        """Give the sources the gathered gradients. A is symmetric."""
        columns = self._columns
        spread = self._spread(*(columns.summed(self._grads) if columns else self._grads))
        for source, grad, room in zip(self._sources, spread, self._wide, strict=True):
            if columns:
                room[:, columns.mine] = grad
            source.grad = room if columns else grad
        for grad in self._grads:
            grad.zero_()
