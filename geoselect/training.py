"""The one loop over batches, on a model that each worker holds whole."""

from __future__ import annotations

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from geoselect.epochs import Epochs, Model, section
from geoselect.gate import Choice, combine, combine_from_all
from geoselect.settings import Settings
from geoselect.tables.whole import Pace, Tables
from geoselect.tower import ReadsContent


def gated_loss(
    task_loss: Callable[[Tensor], Tensor], distances: Tensor, choice: Choice | None, settings: Settings
) -> Tensor:
    """The loss of the gated scores, plus the whole pool's and the balance losses, from distances [B, K or N, M]."""
    if choice is not None and distances.shape[1] > settings.k:
        loss = task_loss(combine_from_all(distances, settings.combine, choice))
        if settings.pool_loss > 0:
            loss = loss + settings.pool_loss * task_loss(combine(distances, settings.combine, None))
    else:
        loss = task_loss(combine(distances, settings.combine, choice))
    if choice is not None and settings.balance > 0:
        loss = loss + settings.balance * choice.balance()
    return loss


class Training(Epochs[Model]):
    """An epoch's random draws depend on the seed and its number alone.

    Under `distributed`, every worker of the default `torch.distributed` group draws the same batches and computes a
    slice of each, so the number of workers changes a result only through rounding and a noisy gate.
    """

    _keeps = True
    """Whether it holds a copy of the best epoch's weights."""
    _examples: np.ndarray
    _share = 1
    """How many examples form a group, which no worker splits."""
    _never_idle = False
    """Whether a worker takes part in `_backward` even without a group."""

    def __init__(
        self, model: Model, settings: Settings, device: str, distributed: bool, paces: Mapping[str, Pace] | None = None
    ) -> None:
        super().__init__(settings, device, distributed)
        self._model = model.to(device)
        paces = model.paces() if isinstance(model, ReadsContent) else paces
        self._tables = Tables(model, model.kernels, distributed=self._workers > 1, paces=paces)
        self._noise = torch.Generator(self._device)
        if self._keeps:
            self._kept = copy.deepcopy(self._model).eval()

    @abstractmethod
    def _loss(self, rng: np.random.Generator, batch: np.ndarray, mine: slice) -> Tensor:
        """The mean loss of this worker's groups in a batch [G, Q, ...]. Random draws are made for all of the batch."""

    def _backward(self, rng: np.random.Generator, batch: np.ndarray, mine: slice) -> Tensor | float:
        """Give the optimiser the gradients of this worker's part of the batch's mean loss, and return that part."""
        loss = self._loss(rng, batch, mine) * (len(batch[mine]) / len(batch))
        loss.backward()
        return loss.detach().double()

    def _tensor(self, array: np.ndarray, dtype: type = np.int64) -> Tensor:
        found = torch.from_numpy(np.ascontiguousarray(array, dtype))
        # A copy from ordinary memory would wait for the GPU to finish the last step.
        return found.pin_memory().to(self._device, non_blocking=True) if self._device.type == "cuda" else found

    def _agree(self) -> None:
        """Workers on different processors round differently, so all take the first one's weights."""
        for table in self._model.parameters() if self._workers > 1 else ():
            dist.broadcast(table.data, 0)

    def _batches(self, rng: np.random.Generator) -> np.ndarray:
        """The examples' numbers [steps, groups, size], for one pass."""
        self._noise.manual_seed(int(rng.integers(2**62)) + self._worker)
        count = len(self._examples)
        batch_size = min(self._settings.batch_size, count)
        groups = math.ceil(batch_size / self._share)
        size = math.ceil(batch_size / groups)
        # The last batch is filled up from the first, so that all have one shape.
        return np.resize(rng.permutation(count), (math.ceil(count / (groups * size)), groups, size))

    def _step_through(self, rng: np.random.Generator, batches: np.ndarray) -> float:
        """The sum of this worker's parts of the batches' losses."""
        first, last = (batches.shape[1] * worker // self._workers for worker in (self._worker, self._worker + 1))
        lr = self._settings.lr * self._settings.lr_decay**self._epoch
        total: Tensor | float = 0.0
        self._model.train()
        for rows in batches:
            if last > first or self._never_idle:
                total = total + self._backward(rng, self._examples[rows], slice(first, last))
            self._tables.step(lr)
        return float(total)

    def _train_epoch(self) -> float:
        rng = np.random.default_rng([self._settings.seed, self._epoch])
        batches = self._batches(rng)
        loss = float(self._sum_over_workers(np.array(self._step_through(rng, batches)))) / len(batches)
        if isinstance(self._model, ReadsContent):
            self._model.place()
        return loss

    def _keep(self) -> None:
        self._kept.load_state_dict(self._model.state_dict())

    def _weights(self) -> dict[str, np.ndarray]:
        parts = {"model": self._model.state_dict(), "kept": self._kept.state_dict(), "adam": self._tables.state()}
        return {f"{part}.{name}": x.cpu().numpy() for part, tensors in parts.items() for name, x in tensors.items()}

    def _restore_weights(self, state: Mapping[str, np.ndarray]) -> None:
        self._model.load_state_dict(section(state, "model."))
        self._tables.restore(section(state, "adam."))
        self._kept.load_state_dict(section(state, "kept."))
