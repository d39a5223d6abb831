"""How workers share a `link` or `rank` training, and whether it fits their memory."""

from __future__ import annotations

import math
import os
import shutil
import socket
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from geoselect.tables.folders import scratch_folder
from pipelines.base.errors import UserError
from pipelines.tasks.contract import Worker
from swift.memory import machine_memory

MOST_PARTITIONS = 256
FEWEST_ROWS = 1000
"""In a partition. With fewer, its negatives are too narrow a sample, and `auto` stays exact."""
GPU_SHARE = 0.8
"""Of a GPU's free memory, for the weights. A step and a validation need the rest."""
PROCESS_BYTES = 700_000_000
"""Python, torch, Ray and the kernels, with the pieces on their way from or to a disk."""
BYTES_PER_ID = 80
"""Its text, its degree and its place in the partitions."""
BYTES_PER_WEIGHT = {"rowwise": 8, "adagrad": 12, "adam": 16}
"""By optimiser. In float32, the weight and the best epoch's weight; also `adagrad`'s sum, or `adam`'s two moments."""


class SchemeSettings(BaseModel):
    scheme: Literal["auto", "partitions", "exact"] = Field(
        default="auto",
        json_schema_extra={"before": "exact"},
        description="`partitions`: each worker trains a part of the model at a time. `exact`: each holds all of it, "
        "and their number does not change the result. `auto`: partitions for several CPU workers, or for too "
        "large a model.",
    )
    partitions: int | None = Field(
        default=None,
        ge=1,
        le=MOST_PARTITIONS,
        description="Train in at least so many partitions. Unset: the fewest that occupy the workers and fit.",
    )
    memory_gb: float | None = Field(
        default=None,
        gt=0,
        description="The memory that one worker's training may plan with. Unset: its share of its machine's.",
    )

    @model_validator(mode="after")
    def _one_scheme(self) -> Self:
        if self.partitions and self.scheme == "exact":
            raise ValueError("scheme=exact has no partitions; leave out one of the two settings")
        return self

    @property
    def asks_for_partitions(self) -> bool:
        return self.scheme == "partitions" or self.partitions is not None


NAMES = frozenset(SchemeSettings.model_fields)


def obstacle(settings: Any) -> str:
    """What keeps a model of either task whole."""
    if settings.update_epochs is not None:
        return "an update holds the whole model"
    is_whole = not settings.spec.trains_in_partitions
    return f"model={settings.model} is held whole; leave scheme and partitions out" if is_whole else ""


@dataclass(frozen=True)
class Load:
    """What a training holds."""

    what: str
    """Its ids, in a message."""
    ids: tuple[int, ...]
    """Of each table that is partitioned on its own."""
    width: int
    optimiser: str
    held: int
    """Bytes that no partitioning divides."""
    worked: int
    """Bytes that the training rows take while they are trained on."""
    obstacle: str = ""
    """Why it cannot be partitioned, with the cure."""
    least: int = 0
    """Bytes that it takes at some other moment than its steps, whatever the partitions."""
    disk: int = 0
    """Bytes of disk besides the weights'."""

    def needed(self, partitions: int = 0, workers: int = 1) -> int:
        """A worker's peak. Beside its two partitions it may hold the next, and a share of one for another worker."""
        weights, fixed = sum(self.ids) * self.width, PROCESS_BYTES + self.held + BYTES_PER_ID * sum(self.ids)
        if not partitions:
            return fixed + self.worked + BYTES_PER_WEIGHT[self.optimiser] * weights
        buckets, ahead = partitions * (partitions + 1 - self.seats) // self.seats, partitions > self.seats * workers
        rows = self.ids[0] + self.ids[-1] * (1 + ahead) + max(self.ids) / workers * (workers > 1)
        state = (BYTES_PER_WEIGHT[self.optimiser] - 4) * self.width * rows / partitions
        return fixed + int(self.worked / buckets + state)

    def on_device(self, partitions: int = 0) -> int:
        """The weights and their optimiser on a GPU."""
        if not partitions:
            return BYTES_PER_WEIGHT[self.optimiser] * sum(self.ids) * self.width
        return (BYTES_PER_WEIGHT[self.optimiser] - 4) * (self.ids[0] + self.ids[-1]) * self.width // partitions

    @property
    def seats(self) -> int:
        """How many of a table's partitions a worker holds."""
        return 2 if len(self.ids) == 1 else 1


def partitions_for(settings: Any, load: Load, worker: Worker) -> int:
    """0 for the exact scheme. Every worker gets the same answer."""
    if settings.scheme == "exact" or load.obstacle:
        return 0
    (room, on_gpu), step = _least_room(settings, worker), load.seats * worker.count
    faster = worker.count > 1 and worker.device == "cpu" and min(load.ids) >= FEWEST_ROWS * step
    if not (settings.asks_for_partitions or faster) and load.needed() <= room and load.on_device() <= on_gpu:
        return 0
    first = step * -(-(settings.partitions or 1) // step)
    most = MOST_PARTITIONS if settings.asks_for_partitions else min(MOST_PARTITIONS, min(load.ids) // FEWEST_ROWS)
    for count in range(first, max(first, most) + 1, step):
        if load.needed(count, worker.count) <= room and load.on_device(count) <= on_gpu:
            return count
    raise UserError(
        f"{sum(load.ids):,} {load.what} of {load.width:,} dimensions fit a worker's {min(room, on_gpu) / 1e9:,.1f} GB "
        f"in no number of partitions; {'take fewer --workers, ' * (worker.count > 1)}set a smaller pool, "
        "or use less data."
    )


def check_scheme(settings: Any, load: Load) -> None:
    if settings.asks_for_partitions and load.obstacle and settings.update_epochs is None:
        raise UserError(f"scheme=partitions does not suit this training: {load.obstacle}.")


def check(settings: Any, load: Load) -> None:
    check_scheme(settings, load)
    whole = settings.scheme == "exact" or load.obstacle
    cure = "set a smaller pool" + " or scheme=auto" * (settings.scheme == "exact" and not load.obstacle)
    needed = (
        load.needed() if whole else min(load.needed(), max(load.needed(MOST_PARTITIONS), PROCESS_BYTES + load.least))
    )
    what = f"{sum(load.ids):,} {load.what} of {load.width:,} dimensions"
    require_memory(needed, what, cure, settings.memory_gb)
    if load.needed() > _room(settings) and _is_here():
        _require_disk(load, what)


def require_memory(needed: int, what: str, cure: str, memory_gb: float | None = None) -> None:
    """Refuse a model that cannot fit. A cluster's workers may be larger than the node that asks."""
    if memory_gb and needed > memory_gb * 1e9:
        raise UserError(
            f"{what} need {needed / 1e9:,.1f} GB to train, and memory_gb is {memory_gb:g}; raise it, or {cure}."
        )
    if needed > machine_memory() and _is_here():
        raise UserError(
            f"{what} need {needed / 1e9:,.1f} GB to train, and this machine has "
            f"{machine_memory() / 1e9:,.1f} GB; {cure}, or use less data."
        )


def _require_disk(load: Load, what: str) -> None:
    """The state at rest and as dealt; and the validated weights with the best ones."""
    needed = 2 * BYTES_PER_WEIGHT[load.optimiser] * sum(load.ids) * load.width + load.disk
    if needed > (free := shutil.disk_usage(scratch_folder()).free):
        raise UserError(
            f"{what} need {needed / 1e9:,.1f} GB of disk to train, and {scratch_folder()} has {free / 1e9:,.1f} GB "
            "free; set a smaller pool, or point GEOSWIFT_CACHE at a larger disk."
        )


def _is_here() -> bool:
    return os.environ.get("RAY_ADDRESS", "local") in ("", "local")


def _room(settings: SchemeSettings) -> float:
    return min(machine_memory(), settings.memory_gb * 1e9) if settings.memory_gb else machine_memory()


def _gpu_room(device: str) -> float:
    from geoselect.memory import free_bytes

    return GPU_SHARE * free_bytes(device)


def _least_room(settings: SchemeSettings, worker: Worker) -> tuple[float, float]:
    """Of all workers, on their machines and on their GPUs. Those on one machine share its memory."""
    if worker.count == 1:
        return _room(settings), _gpu_room(worker.device)
    import torch.distributed

    found: list[Any] = [None] * worker.count
    torch.distributed.all_gather_object(found, (socket.gethostname(), machine_memory(), _gpu_room(worker.device)))
    neighbours = Counter(host for host, *_ in found)
    # A small training is not refused for the size of a bare process, much of which neighbours share.
    share = max(1.5 * PROCESS_BYTES, min(memory / neighbours[host] for host, memory, _ in found))
    return min((settings.memory_gb or math.inf) * 1e9, share), min(on_gpu for *_, on_gpu in found)
