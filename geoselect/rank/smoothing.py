"""Smoothing embeddings over the training graph, in the tangent space at the origin."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import scipy.sparse
import torch
import torch.distributed as dist
from torch import Tensor, nn

from geoselect.rank.gated import GatedRanker
from geoselect.rank.hops import Hop, normalised
from geoselect.tables.columns import Columns
from geoselect.tables.whole import Lookup, Tables

_SOURCES = "sources.0", "sources.1"


class Smoothing:
    """Makes a model's embeddings A^hops times tables of `sources`, which are learned in their place.

    A is the normalised adjacency matrix of users and items. LightGCN (He et al., 2020) takes the mean of its powers
    from 0 on; the last alone validates better here. A hop costs as much as the whole graph, so a step is large, and
    its pieces add up their gradients by the embeddings before those travel back.

    A hop treats every column alike, so each of several workers spreads and learns only some columns of the sources.
    """

    def __init__(self, model: GatedRanker, x: scipy.sparse.csr_array, distributed: bool) -> None:
        self._tables, self._hops = (model.user_embeddings, model.item_embeddings), model.settings.smoothing
        self._graph, self._device = normalised(x), model.item_biases.device
        self._to_users, self._to_items = Hop(self._graph, self._device), Hop(self._graph.T, self._device)
        model.sources = nn.ParameterList(table.data.clone() for table in self._tables)
        for table in self._tables:
            table.requires_grad_(False)
        self._grads = [torch.zeros_like(table) for table in self._tables]
        self._columns = Columns(self._tables) if distributed and dist.get_world_size() > 1 else None
        self._learned: list[nn.Parameter] = []
        """The sources, or this worker's columns of them."""

    @contextmanager
    def epoch(self, tables: Tables) -> Iterator[None]:
        """Steps are taken inside this. After it, every worker has all sources, and all embeddings are up to date."""
        with self._columns.apart(tables, _SOURCES) if self._columns else nullcontext():
            self._learned = [tables[name].parameter for name in _SOURCES]
            yield
            self._forward(self._tables, self._to_users)

    @contextmanager
    def step(self, users: np.ndarray) -> Iterator[None]:
        """Inside, the embeddings of these distinct users and of all items are up to date, and gather gradients.

        Then those travel back to the sources, the same way, since A is symmetric.
        """
        edges, index = self._graph[users], torch.as_tensor(users, dtype=torch.int64, device=self._device)
        rows = self._tables[0].new_empty(len(users), self._tables[0].shape[1])
        self._forward((rows, self._tables[1]), Hop(edges, self._device))
        self._tables[0].index_copy_(0, index, rows)
        yield
        grads = [self._grads[0][index], self._grads[1]]
        by_users, by_items = self._columns.summed(grads) if self._columns else grads
        by_users, by_items = self._to_users(by_items), Hop(edges.T, self._device)(by_users)
        self._learned[0].grad, self._learned[1].grad = self._but_one_hop(by_users, by_items)
        self._grads[0].index_fill_(0, index, 0)
        self._grads[1].zero_()

    def _but_one_hop(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        for _ in range(self._hops - 1):
            users, items = self._to_users(items), self._to_items(users)
        return users, items

    @torch.no_grad()
    def _forward(self, into: Sequence[Tensor], to_users: Hop) -> None:
        users, items = self._but_one_hop(*self._learned)
        found = to_users(items), self._to_items(users)
        if self._columns:
            self._columns.fill(into, found)
            return
        for table, rows in zip(into, found, strict=True):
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
