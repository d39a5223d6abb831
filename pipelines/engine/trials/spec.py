"""What a driver hands a trial, and what comes back."""

from __future__ import annotations

import math
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from pipelines.base.errors import StorageError, UserError
from pipelines.base.settings import Value
from pipelines.base.storage import Location
from pipelines.cluster.gpus import NoCuda
from pipelines.cluster.resources import Demand
from pipelines.runs.layout import RunLayout
from pipelines.tasks.contract import Fitted, Metrics, Row

_FULL_GPU = "CUDA out of memory", "CUDA error: out of memory", "[CUDA]: out of memory", "CUBLAS_STATUS_ALLOC_FAILED"
"""As torch, its driver calls, Triton and cuBLAS say it."""


OUTLINE, FINISH = "outline", "finish"
"""An ensemble's first and last pieces: telling its stages, and putting their results together."""


class Piece(NamedTuple):
    """A shard of an ensemble's stage."""

    stage: str
    shard: int

    @property
    def file(self) -> str:
        return f"{self.stage}-{self.shard}.safetensors"


class Member(NamedTuple):
    trial: int
    best_epoch: int | None
    settings: Mapping[str, Value]


class StageOutline(NamedTuple):
    """A `Stage`, without its code."""

    name: str
    title: str
    shards: int
    needs: tuple[str, ...]
    prefix: bool
    cost: float


@dataclass(frozen=True)
class Spec:
    """A piece of work: a training, or with `piece` a part of an ensemble's trial."""

    task: str
    """As `module:attribute`."""
    trial: int
    stage: str
    """`search`, `final`, `member` for a part of a search trial's ensemble, or `race` for a trial on a core."""
    settings: Mapping[str, Value]
    objective: str
    prepared: Location | None
    """None where an ensemble's members hold the data."""
    data_hash: str
    layout: RunLayout
    demand: Demand
    one_node: bool = False
    """Whether Ray is embedded."""
    prune: bool = False
    deadline: float = math.inf
    """Seconds since 1970, after which a search trial ends at its next validation, and by which an ensemble is done."""
    finish_by: float = math.inf
    """A training whose first epochs show that it would go on past this time gets fewer epochs. An ensemble gives
    up its test."""
    own: dict[str, bytes] = field(default_factory=dict)
    """The user's own model, if it is one."""
    start: Location | None = None
    """The arrays of an earlier model to start from."""
    piece: Piece | None = None
    members: Sequence[Member] = ()
    shards: Mapping[str, int] = field(default_factory=dict)
    """Of each of the ensemble's stages."""
    token: str = ""
    """The same for the pieces that can share what a worker has loaded."""


@dataclass(frozen=True)
class Outcome:
    status: str
    """A row's status; or `lost` when a process died, `unstored` when storage failed, or `refused` without CUDA.

    `unplaced` is for workers that found no room in time, and were not to wait. `slow` is for a training that is to go
    on from its checkpoint, with `changes` to its settings.
    """
    error: str | None = None
    valid: Metrics = field(default_factory=dict)
    test: Metrics = field(default_factory=dict)
    best_epoch: int | None = None
    seconds: float | None = None
    traceback: str | None = None
    parameters: int | None = None
    backend: str | None = None
    partitions: int | None = None
    cause: str | None = None
    """Of a `lost` trial in which no process is known to have died: what its workers reported."""
    changes: Mapping[str, Value] = field(default_factory=dict)
    stages: Sequence[StageOutline] = ()
    fidelity: float | None = None
    notes: Sequence[str] = ()

    @classmethod
    def of_fitted(cls, fitted: Fitted, seconds: float) -> Outcome:
        return cls(
            "complete",
            None,
            fitted.valid,
            fitted.test,
            seconds=seconds,
            parameters=fitted.parameters,
            notes=fitted.notes,
        )

    def cells(self, spec: Spec | None = None) -> Row:
        """What it adds to its trial's row. A core's figure stays out of the columns in which the best is sought."""
        valid: Row = {f"valid_{name}": value for name, value in self.valid.items()}
        return {
            "status": self.status,
            "error": self.error,
            **({"race_score": self.valid.get(spec.objective)} if spec and spec.stage == "race" else valid),
            **{f"test_{name}": value for name, value in self.test.items()},
            "best_epoch": self.best_epoch,
            "seconds": self.seconds,
            "parameters": self.parameters,
            "backend": self.backend,
            "partitions_run": self.partitions,
            **({} if self.fidelity is None else {"fidelity": self.fidelity}),
        }


class Schedule(Protocol):
    def next(self) -> Spec | None:
        """A piece of work to start; None when nothing can start until a running one has ended."""

    def ended(self, spec: Spec, outcome: Outcome) -> None: ...

    def tick(self, running: int) -> None:
        """Called many times a second. It may raise, to stop all work."""


def outcome_of(error: BaseException, seconds: float | None = None, trace: str | None = None) -> Outcome:
    message = " ".join(str(error).split())[:500]
    if isinstance(error, StorageError):
        return Outcome("unstored", message)
    if isinstance(error, NoCuda):
        return Outcome("refused", message)
    if isinstance(error, FloatingPointError):
        return Outcome("diverged", message or "the training diverged", seconds=seconds)
    if isinstance(error, UserError):
        return Outcome("failed", message, seconds=seconds)
    name = type(error).__name__
    if any(sign in message for sign in _FULL_GPU):
        name, message = "out of memory", "the GPU is full; lower --trials-per-gpu, the model's size or batch_size"
    # torch reports a failed allocation on a CPU as a plain RuntimeError.
    if isinstance(error, MemoryError) or name == "OutOfMemoryError" or "can't allocate memory" in message:
        name = "out of memory"
    trace = trace or "".join(traceback.format_exception(error))
    return Outcome("failed", f"{name}: {message}" if message else name, seconds=seconds, traceback=trace)
