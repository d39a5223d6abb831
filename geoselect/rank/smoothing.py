"""Smoothing embeddings over the training graph, in the tangent space at the origin."""

from __future__ import annotations

import scipy.sparse
import torch
from torch import Tensor, nn

from geoselect.rank.gated import GatedRanker
from geoselect.rank.hops import Hop, normalised
from geoselect.tables.whole import Lookup


class Smoothing:
    """Makes a model's embeddings A^hops times tables of `sources`, which are learned in their place.

    A is the normalised adjacency matrix of users and items. LightGCN (He et al., 2020) takes the mean of its powers
    from 0 on; the last alone validates better here. A hop costs as much as the whole graph, so a step is large, and
    its pieces add up their gradients by the embeddings before those travel back.
    """

    def __init__(self, model: GatedRanker, x: scipy.sparse.csr_array) -> None:
        self._tables, self._hops = (model.user_embeddings, model.item_embeddings), model.settings.smoothing
        r, device = normalised(x), model.item_biases.device
        self._to_users, self._to_items = Hop(r, device), Hop(r.T, device)
        model.sources = self._sources = nn.ParameterList(table.data.clone() for table in self._tables)
        for table in self._tables:
            table.requires_grad_(False)
        self._grads = [torch.zeros_like(table) for table in self._tables]

    def _spread(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        for _ in range(self._hops):
            users, items = self._to_users(items), self._to_items(users)
        return users, items

    @torch.no_grad()
    def forward(self) -> None:
        """Bring the model's embeddings up to date."""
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
        for source, grad in zip(self._sources, self._spread(*self._grads), strict=True):
            source.grad = grad
        for grad in self._grads:
            grad.zero_()
