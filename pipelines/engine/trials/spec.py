"""What a driver hands a trial, and what comes back."""

from __future__ import annotations

import math
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field

from pipelines.base.errors import StorageError, UserError
from pipelines.base.settings import Value
from pipelines.base.storage import Location
from pipelines.cluster.gpus import NoCuda
from pipelines.cluster.resources import Demand
from pipelines.runs.layout import RunLayout
from pipelines.tasks.contract import Metrics, Row

_FULL_GPU = "CUDA out of memory", "CUDA error: out of memory", "[CUDA]: out of memory", "CUBLAS_STATUS_ALLOC_FAILED"
"""As torch, its driver calls, Triton and cuBLAS say it."""


@dataclass(frozen=True)
class Spec:
    task: str
    """As `module:attribute`."""
    trial: int
    stage: str
    """`search`, `final`, or `race` for a trial on a core."""
    settings: Mapping[str, Value]
    objective: str
    prepared: Location
    layout: RunLayout
    demand: Demand
    one_node: bool = False
    """Whether Ray is embedded."""
    prune: bool = False
    deadline: float = math.inf
    """Seconds since 1970, after which a search trial ends at its next validation."""
    own: dict[str, bytes] = field(default_factory=dict)
    """The user's own model, if it is one."""
    start: Location | None = None
    """The arrays of an earlier model to start from."""


@dataclass(frozen=True)
class Outcome:
    status: str
    """A row's status; or `lost` when a process died, `unstored` when storage failed, or `refused` without CUDA.

    `unplaced` is for workers that found no room in time, and were not to wait.
    """
    error: str | None = None
    valid: Metrics = field(default_factory=dict)
    test: Metrics = field(default_factory=dict)
    best_epoch: int | None = None
    seconds: float | None = None
    traceback: str | None = None
    user_error: bool = False
    parameters: int | None = None
    backend: str | None = None
    partitions: int | None = None
    cause: str | None = None
    """Of a `lost` trial in which no process is known to have died: what its workers reported."""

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
        }


def outcome_of(error: BaseException, seconds: float | None = None, trace: str | None = None) -> Outcome:
    message = " ".join(str(error).split())[:500]
    if isinstance(error, StorageError):
        return Outcome("unstored", message)
    if isinstance(error, NoCuda):
        return Outcome("refused", message)
    if isinstance(error, FloatingPointError):
        return Outcome("diverged", message or "the training diverged", seconds=seconds)
    if isinstance(error, UserError):
        return Outcome("failed", message, seconds=seconds, user_error=True)
    name = type(error).__name__
    if any(sign in message for sign in _FULL_GPU):
        name, message = "out of memory", "the GPU is full; lower --trials-per-gpu, the model's size or batch_size"
    # torch reports a failed allocation on a CPU as a plain RuntimeError.
    if isinstance(error, MemoryError) or name == "OutOfMemoryError" or "can't allocate memory" in message:
        name = "out of memory"
    trace = trace or "".join(traceback.format_exception(error))
    return Outcome("failed", f"{name}: {message}" if message else name, seconds=seconds, traceback=trace)
