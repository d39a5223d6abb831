"""A link model's gradients on the CPU: compiled kernels one after another, with no autograd but the gate's.

`geoselect.link.loss.batch_loss` gives the same loss on any device, and the tests hold the two together.
"""

from __future__ import annotations

import numpy as np
import torch
from numpy import float32 as f32
from numpy import ndarray
from torch import Tensor

from geoselect.fast import own_kernels, query_kernels, shared_kernels
from geoselect.fast.compiled import follow_torch_threads
from geoselect.fast.fused import bounds
from geoselect.gate import Choice
from geoselect.link import loss_kernel
from geoselect.link.model import LinkModel
from geoselect.rows import RowAdam

_MAPS = ("alpha", "beta", "angles")


class FusedStep:
    """Hands a batch's gradients to the optimiser."""

    def __init__(self, model: LinkModel, optimiser: RowAdam, noise: torch.Generator) -> None:
        self._model, self._optimiser, self._noise = model, optimiser, noise
        self._tables = {name: table.detach().numpy() for name, table in model.named_parameters()}
        self._ends, self._planes = bounds(model.pool)
        self._kept: dict[tuple, ndarray] = {}

    def _room(self, name: str, *shape: int) -> ndarray:
        """An array that lasts from step to step, since fresh memory costs a page fault every 4 kB."""
        if (name, shape) not in self._kept:
            self._kept[name, shape] = np.zeros(shape, f32)
        return self._kept[name, shape]

    def _weighting(self, choice: Choice) -> Tensor:
        """What multiplies each computed space's score in a sum, or is added to it in a log-sum-exp."""
        settings = self._model.settings
        if settings.combine == "sum":
            return choice.straight_through()
        logs = choice.logits.gather(1, choice.spaces).log_softmax(-1)
        if settings.combine == "logsumexp":
            logs = torch.zeros_like(logs)
        if settings._trains_all_spaces:
            return torch.full_like(choice.logits, loss_kernel.NEVER).scatter(1, choice.spaces, logs)
        return logs

    def _loss(self, batch: tuple, choice: Choice | None, weight: float, parts: int) -> tuple[float, list[ndarray]]:
        """The loss, and its gradients by the two distances and the scores. The gate gets its own here."""
        settings, (size, slots, mine), others = self._model.settings, batch[3].shape, batch[4].shape[2]
        weights, factors = [np.full((size, slots), settings.combine == "sum", f32)], [1.0]
        if choice is not None:
            gated = self._weighting(choice)
            weights.insert(0, gated.detach().numpy())
            factors += [settings.pool_loss] * (slots > settings.k and settings.pool_loss > 0)
        terms = np.stack(weights), np.array(factors, f32) * f32(weight / size)
        shapes = (size,), (size, slots, mine), (size, slots, others), terms[0].shape, (size, mine + others)
        out = tuple(self._room(f"loss {i}", *shape) for i, shape in enumerate(shapes))
        numbers = map(f32, (settings.scale, settings.adversarial, 1 / (mine + others - 1)))
        loss_kernel.loss(batch, terms, (settings.combine == "sum", settings.loss == "softmax", *numbers), out, parts)
        losses, by_near, by_far, by_weights, by_scores = out
        loss = float(losses.sum())
        if choice is not None:
            gate_loss = (gated * torch.from_numpy(by_weights[0])).sum()
            if settings.balance > 0:
                balance = weight * settings.balance * choice.balance()
                gate_loss, loss = gate_loss + balance, loss + balance.item()
            gate_loss.backward()
        return loss, [by_near, by_far, by_scores]

    def _add_biases(self, index: ndarray, by_scores: ndarray, shared: ndarray) -> None:
        size, mine, groups = len(by_scores), by_scores.shape[1] - shared.shape[1], len(shared)
        by_biases = self._room("biases", len(index), 2)
        by_biases[:size, 0] = by_scores.sum(1)
        by_biases[size : size + size * mine, 1] = by_scores[:, :mine].ravel()
        by_biases[size + size * mine :, 1] = by_scores.reshape(groups, size // groups, -1).sum(1)[:, mine:].ravel()
        self._optimiser.add("biases", index, by_biases)

    def __call__(self, triples: ndarray, shared: ndarray, weight: float) -> float:
        """`weight` times the loss of `batch_loss`, which takes the same `triples` and `shared` negatives."""
        model, tables, parts = self._model, self._tables, follow_torch_threads()
        own, table = triples[:, 2:], tables["embeddings"]
        if len(shared) == len(triples):
            own, shared = np.concatenate([own, shared], 1), shared[:1, :0]
        own, (heads, relations) = np.ascontiguousarray(own), np.ascontiguousarray(triples[:, :2].T)
        (size, mine), width = own.shape, table.shape[1]
        used, relation = np.unique(relations, return_inverse=True)
        curved = used % len(tables["raw_curvature"])
        raw, signs, angles = tables["raw_curvature"][curved], model.signs.numpy(), tables["angles"][used]
        c = (signs * np.logaddexp(raw, f32(0)))[relation]

        rows, x = table.take(heads, 0, self._room("heads", size, width), "clip"), self._room("x", size, width)
        gate_input = torch.from_numpy(rows).requires_grad_()
        choice = model._choose(gate_input, torch.from_numpy(relations), self._optimiser.lookup, self._noise)
        sparse = choice is not None and not model.settings._trains_all_spaces
        spaces = choice.spaces.contiguous().numpy() if choice and sparse else np.tile(np.arange(c.shape[1]), (size, 1))
        layout, place = (self._ends, self._planes, spaces, relation), (self._ends, spaces, c, x)
        inputs = c, rows, tables["alpha"][used], tables["beta"][used], np.cos(angles), np.sin(angles)
        near, far = self._room("near", 5, *spaces.shape, mine), self._room("far", 5, *spaces.shape, shared.shape[1])
        query_kernels.forward(layout, inputs, x, parts)
        own_kernels.forward(place, table, own, near, parts)
        shared_kernels.forward(place, table, shared, far, parts)
        batch = heads, own, shared, near[0], far[0], tables["biases"]
        loss, (by_near, by_far, by_scores) = self._loss(batch, choice, weight, parts)

        index = np.concatenate([heads, own.ravel(), shared.ravel()])
        by_rows, by_x, by_c = self._room("rows", len(index), width), self._room("by x", size, width), np.zeros_like(c)
        by_heads, by_own, by_shared = by_rows[:size], by_rows[size : size + own.size], by_rows[size + own.size :]
        by_maps = [np.zeros((len(used), tables[name].shape[1]), f32) for name in _MAPS]
        if sparse:
            by_rows.fill(0)
        if shared.size:
            shared_kernels.backward(place, (table, shared, far, by_far), (by_c, by_x, by_shared), parts)
        else:
            by_x.fill(0)
        own_kernels.backward(place, (table, own, near, by_near), (by_c, by_x, by_own), parts)
        query_kernels.backward(layout, inputs, by_x, (by_c, by_heads, *by_maps), parts)
        if gate_input.grad is not None:
            by_heads += gate_input.grad.numpy()

        self._optimiser.add("embeddings", index, by_rows)
        self._add_biases(index, by_scores, shared)
        for name, grad in zip(_MAPS, by_maps, strict=True):
            self._optimiser.add(name, used, grad)
        if model.raw_curvature.requires_grad:
            self._optimiser.add("raw_curvature", curved[relation], by_c * (signs / (1 + np.exp(-raw)))[relation])
        return loss
