"""What every training does between epochs: validation, early stopping and checkpoints."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from geoselect.errors import Diverged
from geoselect.settings import Settings
from geoselect.spaces import Stored

Model = TypeVar("Model", bound=Stored)


@dataclass(frozen=True)
class Epoch:
    """What one epoch gave. `valid` is empty if it was not validated, and `train_seconds` leaves validation out."""

    epoch: int
    loss: float
    train_seconds: float
    valid: Mapping[str, float] = field(default_factory=dict)


def section(state: Mapping[str, np.ndarray], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): torch.tensor(state[name]) for name in state if name.startswith(prefix)}


class Epochs(ABC, Generic[Model]):
    """A training that can be stopped, saved and resumed between epochs."""

    partitions = 0
    _objective: str
    _metrics: tuple[str, ...]
    _model: Model
    _kept: Model

    def __init__(self, settings: Settings, device: str, distributed: bool) -> None:
        self._settings, self._device = settings, torch.device(device)
        self._worker, self._workers = (dist.get_rank(), dist.get_world_size()) if distributed else (0, 1)
        self._epoch = self._stale = 0
        self.best: Epoch | None = None
        """The epoch that validated best so far; without validation data, the latest."""

    @abstractmethod
    def _train_epoch(self) -> float: ...

    @abstractmethod
    def _validate(self) -> Mapping[str, float]:
        """The current model's validation metrics; none without validation data."""

    @abstractmethod
    def _keep(self) -> None:
        """Make the model that was just validated the kept one."""

    @abstractmethod
    def _weights(self) -> dict[str, np.ndarray]:
        """This worker's part of the model, of the kept model and of the optimiser."""

    @abstractmethod
    def _restore_weights(self, state: Mapping[str, np.ndarray]) -> None: ...

    def _sum_over_workers(self, array: np.ndarray) -> np.ndarray:
        if self._workers == 1:
            return array
        total = torch.tensor(array, device=self._device)
        dist.all_reduce(total)
        return total.cpu().numpy()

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
            self._keep()
            self.best, self._stale = epoch, 0
        else:
            self._stale += 1

    @property
    def backend(self) -> str:
        """The kernels that serve the model: `numba`, `triton` or `torch`."""
        return self._model.kernels.name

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
        state = self._weights() | {"progress": np.array([self._epoch, self._stale])}
        if best := self.best:
            valid = [best.valid.get(name, math.nan) for name in self._metrics]
            state["best"] = np.array([best.epoch, best.loss, best.train_seconds, *valid])
        return state

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on from `state()` as if never interrupted: exactly on a CPU, and up to rounding on a GPU."""
        self._restore_weights(state)
        self._epoch, self._stale = state["progress"].tolist()
        self.best = None
        if "best" in state:
            epoch, loss, seconds, *valid = state["best"].tolist()
            metrics = {name: x for name, x in zip(self._metrics, valid, strict=False) if not math.isnan(x)}
            self.best = Epoch(int(epoch), loss, seconds, metrics)
