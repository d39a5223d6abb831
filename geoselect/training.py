"""The one training loop: batches, workers, early stopping and checkpoints."""

from __future__ import annotations

import copy
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from geoselect.errors import Diverged
from geoselect.gate import Choice, combine, combine_from_all
from geoselect.settings import Settings
from geoselect.spaces import Stored
from geoselect.tables.whole import Pace, Tables

Model = TypeVar("Model", bound=Stored)


@dataclass(frozen=True)
class Epoch:
    """What one epoch gave. `valid` is empty if it was not validated, and `train_seconds` leaves validation out."""

    epoch: int
    loss: float
    train_seconds: float
    valid: Mapping[str, float] = field(default_factory=dict)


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


def _section(state: Mapping[str, np.ndarray], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): torch.tensor(value) for name, value in state.items() if name.startswith(prefix)}


class Training(ABC, Generic[Model]):
    """A training that can be stopped, saved and resumed between epochs.

    An epoch's random draws depend on the seed and its number alone. Under `distributed`, every worker of the default
    `torch.distributed` group draws the same batches and computes a slice of each, so the number of workers changes a
    result only through rounding and a noisy gate.
    """

    _objective: ClassVar[str]
    _metrics: ClassVar[tuple[str, ...]]
    _examples: np.ndarray
    _share = 1
    """How many examples form a group, which no worker splits."""

    def __init__(
        self, model: Model, settings: Settings, device: str, distributed: bool, paces: Mapping[str, Pace] | None = None
    ) -> None:
        self._model, self._settings, self._device = model.to(device), settings, torch.device(device)
        self._worker, self._workers = (dist.get_rank(), dist.get_world_size()) if distributed else (0, 1)
        self._tables = Tables(model, model._kernels, distributed=self._workers > 1, paces=paces)
        self._noise = torch.Generator(self._device)
        self._kept = copy.deepcopy(self._model).eval()
        self._epoch = self._stale = 0
        self.best: Epoch | None = None
        """The epoch that validated best so far; without validation data, the latest."""

    @abstractmethod
    def _loss(self, rng: np.random.Generator, batch: np.ndarray, mine: slice) -> Tensor:
        """The mean loss of this worker's groups in a batch [G, Q, ...]. Random draws are made for all of the batch."""

    def _backward(self, rng: np.random.Generator, batch: np.ndarray, mine: slice) -> Tensor | float:
        """Give the optimiser the gradients of this worker's part of the batch's mean loss, and return that part."""
        loss = self._loss(rng, batch, mine) * (len(batch[mine]) / len(batch))
        loss.backward()
        return loss.detach().double()

    @abstractmethod
    def _validate(self) -> Mapping[str, float]:
        """The current model's validation metrics; none without validation data."""

    def _tensor(self, array: np.ndarray) -> Tensor:
        codes = torch.from_numpy(np.ascontiguousarray(array, np.int64))
        # A copy from ordinary memory would wait for the GPU to finish the last step.
        return codes.pin_memory().to(self._device, non_blocking=True) if self._device.type == "cuda" else codes

    def _sum_over_workers(self, array: np.ndarray) -> np.ndarray:
        if self._workers == 1:
            return array
        total = torch.tensor(array, device=self._device)
        dist.all_reduce(total)
        return total.cpu().numpy()

    def _agree(self) -> None:
        """Workers on different processors round differently, so all take the first one's weights."""
        for table in self._model.parameters() if self._workers > 1 else ():
            dist.broadcast(table.data, 0)

    def _train_epoch(self) -> float:
        settings, examples = self._settings, self._examples
        rng = np.random.default_rng([settings.seed, self._epoch])
        self._noise.manual_seed(int(rng.integers(2**62)) + self._worker)
        batch_size = min(settings.batch_size, len(examples))
        groups = math.ceil(batch_size / self._share)
        size = math.ceil(batch_size / groups)
        # The last batch is filled up from the first, so that all have one shape.
        order = np.resize(rng.permutation(len(examples)), (math.ceil(len(examples) / (groups * size)), groups, size))
        first, last = groups * self._worker // self._workers, groups * (self._worker + 1) // self._workers
        lr = settings.lr * settings.lr_decay**self._epoch
        total: Tensor | float = 0.0
        self._model.train()
        for rows in order:
            if last > first:
                total = total + self._backward(rng, examples[rows], slice(first, last))
            self._tables.step(lr)
        return float(self._sum_over_workers(np.array(float(total)))) / len(order)

    def epochs(self) -> Iterator[Epoch]:
        """Train until `epochs` or `patience` runs out, yielding after each epoch. Raises `Diverged`."""
        settings = self._settings
        while self._epoch < settings.epochs and self._stale < settings.patience:
            started = time.perf_counter()
            loss = self._train_epoch()
            seconds = time.perf_counter() - started
            self._epoch += 1
            if not math.isfinite(loss):
                raise Diverged(f"the loss is {loss} in epoch {self._epoch}: lower lr or scale")
            due = self._epoch % settings.valid_every == 0 or self._epoch == settings.epochs
            epoch = Epoch(self._epoch, loss, seconds, self._validate() if due else {})
            if due:
                self._consider(epoch)
            yield epoch

    def _consider(self, epoch: Epoch) -> None:
        if self.best is None or not epoch.valid or epoch.valid[self._objective] > self.best.valid[self._objective]:
            self.best, self._stale = epoch, 0
            self._kept.load_state_dict(self._model.state_dict())
        else:
            self._stale += 1

    @property
    def backend(self) -> str:
        """The kernels that serve the model: `numba`, `triton` or `torch`."""
        return self._model._kernels.name

    def model(self) -> Model:
        """The best epoch's model, ready to score. It follows `best` as training goes on."""
        return self._model if self.best is None else self._kept

    def fit(self) -> Model:
        """Train to the end, and return the best epoch's model."""
        for _ in self.epochs():
            pass
        return self.model()

    def state(self) -> dict[str, np.ndarray]:
        """A checkpoint of flat arrays. On the CPU they share memory with the training: store them before going on."""
        parts = {"model": self._model.state_dict(), "kept": self._kept.state_dict(), "adam": self._tables.state()}
        state = {f"{part}.{name}": x.cpu().numpy() for part, tensors in parts.items() for name, x in tensors.items()}
        state["progress"] = np.array([self._epoch, self._stale])
        if best := self.best:
            valid = [best.valid[name] for name in self._metrics if name in best.valid]
            state["best"] = np.array([best.epoch, best.loss, best.train_seconds, *valid])
        return state

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on from `state()` as if never interrupted: exactly on a CPU, and up to rounding on a GPU."""
        self._model.load_state_dict(_section(state, "model."))
        self._kept.load_state_dict(_section(state, "kept."))
        self._tables.restore(_section(state, "adam."))
        self._epoch, self._stale = state["progress"].tolist()
        self.best = None
        if "best" in state:
            epoch, loss, seconds, *valid = state["best"].tolist()
            self.best = Epoch(int(epoch), loss, seconds, dict(zip(self._metrics, valid, strict=False)))
