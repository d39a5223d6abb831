"""A link model's gradients on the CPU: one compiled kernel between the gate's choice and its lesson.

`geoselect.link.loss.batch_loss` gives the same loss on any device, and the tests hold the two together.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy import float32 as f32
from numpy import ndarray

from geoselect.kernels.cpu.backend import bounds
from geoselect.kernels.cpu.compiled import follow_torch_threads
from geoselect.kernels.cpu.records import Batch, ByBatch, Maps, Recipe
from geoselect.kernels.records import Factored
from geoselect.link.model import LinkModel
from geoselect.link.step_gate import gate_of
from geoselect.tables.whole import Tables

OWN_GROUP = 4
"""Queries that share no negatives still go through the kernel in groups, as large as the cache holds their rows."""


class FusedStep:
    """Hands a batch's gradients to its tables."""

    def __init__(self, model: LinkModel, tables: Tables, noise: torch.Generator, kernel: Callable[..., None]) -> None:
        self._model, self._tables, self._kernel, self._gate = model, tables, kernel, gate_of(model, tables, noise)
        self._rows = {name: table.rows.numpy() for name, table in tables.items()}
        self._rows["raw_curvature"] = model.raw_curvature.detach().numpy()
        self._ends, self._planes = bounds(model.pool)
        self._kept: dict[str, ndarray] = {}
        # A worker that never gets a group must still know the shapes of what the others send.
        nothing = np.zeros((0, 2 * len(model.pool)), f32), np.zeros((0, model.pool.dimensions), f32)
        tables["embeddings"].factored = Factored(np.zeros(0, np.int64), *nothing, self._ends)

    def _room(self, name: str, *shape: int) -> ndarray:
        """An array that lasts from step to step, since fresh memory costs a page fault every 4 kB."""
        if name not in self._kept or self._kept[name].shape != shape:
            self._kept[name] = np.zeros(shape, f32)
        return self._kept[name]

    @np.errstate(all="ignore")  # A diverged model is reported by its loss.
    def __call__(self, triples: ndarray, shared: ndarray, weight: float) -> float:
        """`weight` times the loss of `batch_loss`, which takes the same `triples` and `shared` negatives."""
        model, tables, settings, learned = self._model, self._rows, self._model.settings, self._tables
        table, count, shape = tables["embeddings"], len(model.pool), (len(shared), len(triples) // len(shared))
        (heads, relations), own = np.ascontiguousarray(triples[:, :2].T), triples[:, 2:]
        if shape[1] == 1:
            size = math.gcd(len(triples), OWN_GROUP)
            shape = len(triples) // size, size
            own, shared = np.concatenate([own, shared], 1), shared[: shape[0], :0]
        own = np.ascontiguousarray(own).reshape(*shape, -1)
        index = np.concatenate([heads.reshape(shape), own.reshape(shape[0], -1), shared], 1)

        used, relation = np.unique(relations, return_inverse=True)
        bases = np.arange(shape[0] + 1) * len(used)
        targets, target = np.unique(relation.reshape(shape) + bases[:-1, None], return_inverse=True)
        curved = used % len(tables["raw_curvature"])
        raw, signs, angles = tables["raw_curvature"][curved], model.signs.numpy(), tables["angles"][used]
        c = (signs * np.logaddexp(raw, f32(0)))[relation].reshape(*shape, count)

        gating = self._gate(heads, relations) if self._gate else None
        spaces, factors = np.tile(np.arange(count), (*shape, 1)), [1.0]
        if gating and not settings.trains_all_spaces:
            spaces = gating.spaces.reshape(*shape, -1)
        weights = np.full((shape[0], 2 if gating else 1, *spaces.shape[1:]), settings.combine == "sum", f32)
        if gating:
            weights[:, 0] = gating.weighting.reshape(spaces.shape)
            factors += [settings.pool_loss] * (settings.k < count and settings.pool_loss > 0)

        losses, by_weights, by_c = np.empty(shape, f32), np.empty_like(weights), np.empty_like(c)
        whole, width = np.concatenate([heads.reshape(shape), shared], 1), table.shape[1]
        by_rows, by_biases = self._room("rows", *whole.shape, width), self._room("biases", *index.shape, 2)
        by_own, points = self._room("own", shape[0], own[0].size, 2 * count), self._room("points", *shape, width)
        by_maps = {name: self._room(name, len(heads), tables[name].shape[1]) for name in ("alpha", "beta", "angles")}
        maps = Maps(
            self._ends, self._planes, tables["alpha"][used], tables["beta"][used], np.cos(angles), np.sin(angles)
        )
        places = relation.reshape(shape), target.reshape(shape), np.searchsorted(targets, bases)
        numbers = map(f32, (settings.scale, settings.adversarial, 1 / (own.shape[2] + shared.shape[1] - 1)))
        batch = Batch._make(
            (index, own, *places, spaces, c, weights, np.array(factors, f32) * f32(weight / len(heads)))
        )
        recipe = Recipe(settings.combine == "sum", settings.loss == "softmax", *numbers)
        by = ByBatch(losses, by_weights, by_c, by_rows, by_own, points, by_biases, **by_maps)
        self._kernel(table, tables["biases"], maps, batch, recipe, by, follow_torch_threads())

        loss = float(losses.sum())
        if gating:
            loss += gating.teach(by_weights[:, 0].reshape(len(heads), -1), weight, by_rows[:, : shape[1]])
        learned["embeddings"].add(whole.ravel(), by_rows.reshape(-1, width))
        factored = Factored(own.ravel(), by_own.reshape(own.size, -1), points.reshape(-1, width), self._ends)
        learned["embeddings"].factored = factored
        learned["biases"].add(index.ravel(), by_biases.reshape(index.size, -1))
        for name, grad in by_maps.items():
            learned[name].add(used[targets % len(used)], grad[: len(targets)])
        if model.raw_curvature.requires_grad:
            learned["raw_curvature"].add(
                curved[relation], by_c.reshape(-1, count) * (signs / (1 + np.exp(-raw)))[relation]
            )
        return loss
