"""What a task gives the pipeline. The pipeline knows tasks through this interface alone."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

if TYPE_CHECKING:
    from pathlib import Path

    import numpy as np
    import optuna
    import pyarrow as pa
    from pyarrow.fs import FileSystem
    from pydantic import BaseModel

    from pipelines.tasks.interface import Answers

Value = bool | int | float | str | None
Metrics = Mapping[str, float]


@dataclass(frozen=True)
class Location:
    """A file or a folder, on a disk or in an object store."""

    filesystem: FileSystem
    path: str


@dataclass(frozen=True)
class Summary:
    """What was found in the data. It is stored beside the shards as JSON."""

    counts: Mapping[str, Any]
    """The keys of `inspect --json`. A search is refused where `valid` is 0."""
    notes: Sequence[str] = ()
    """How the files were understood."""
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Epoch:
    """One row of a trial's history."""

    epoch: int
    """Counted from 1."""
    loss: float
    train_seconds: float
    valid: Metrics = field(default_factory=dict)
    """Empty for an epoch that was not validated."""


@dataclass(frozen=True)
class SavedModel:
    """All that answering needs, with no training files. Stored as safetensors and Parquet."""

    arrays: Mapping[str, np.ndarray]
    tables: Mapping[str, pa.Table]
    """The user's ids, and whatever else answers need, such as what training already knew."""
    compared: Sequence[str] = ()
    """The names of small arrays that a run keeps of every final trial, so that a report can compare seeds."""


@dataclass(frozen=True)
class Worker:
    """Where a training runs. With `count` above 1, the default `torch.distributed` group is initialised."""

    device: str = "cpu"
    index: int = 0
    count: int = 1


class Training(Protocol):
    """One Ray-free training on one worker. Every worker calls the same methods in the same order."""

    def epochs(self) -> Iterator[Epoch]:
        """Train until done, yielding after each epoch. Raises `FloatingPointError` on divergence."""

    def best(self) -> Epoch | None:
        """The epoch that validated best so far, or the latest where the task does not choose among epochs."""

    def state(self) -> Mapping[str, np.ndarray]:
        """This worker's checkpoint, taken between epochs."""

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on from `state()`, exactly as if never interrupted."""

    def model(self) -> SavedModel:
        """The best epoch's model."""

    def test(self) -> Metrics:
        """The best epoch's test metrics. Only `final` trials call this."""


class Task(Protocol):
    """A kind of problem. User mistakes raise `UserError`."""

    name: str
    settings: type[BaseModel]
    """Flat, frozen, unknown keys refused, each field described. Holds `model`, `epochs` and `seed`."""
    data_settings: frozenset[str]
    """The settings that change the prepared data. A search cannot vary them."""
    metrics: Sequence[str]
    """Every metric that a trial can report: the results have `valid_` and `test_` columns for each."""

    def objective(self, summary: Summary) -> str:
        """The validation metric that a search maximises."""

    def inputs(self, data: Location, settings: Any) -> Sequence[Location]:
        """Every file that preparation reads, in a fixed order. Their content makes `data_hash`."""

    def inspect(self, data: Location, settings: Any) -> Summary:
        """Read and check the data. Starts no Ray for a small file."""

    def prepare(self, data: Location, settings: Any, out: Location) -> Summary:
        """Write the shards into the empty folder `out` with Ray Data. Ray is running."""

    def check(self, settings: Any, summary: Summary) -> None:
        """Refuse, before any training, settings that cannot work on this data."""

    def load(self, prepared: Location, worker: Worker) -> Any:
        """This worker's part of the prepared data. It is reused between trials, so trainings leave it unchanged."""

    def start(self, data: Any, settings: Any, worker: Worker) -> Training:
        """A new training on what `load` returned."""

    def suggest(self, trial: optuna.Trial, fixed: Mapping[str, Value], summary: Summary) -> dict[str, Value]:
        """Draw from the default search space the settings that `fixed` does not hold, so that the two fit together."""

    def answers(self, model: SavedModel, settings: Any) -> Answers:
        """The saved model as something that predicts, evaluates and exports."""

    def demo(self, folder: Path) -> tuple[Path, dict[str, Value]]:
        """Generate small data in `folder`; return its path, and settings under which a trial takes a second or two."""


@runtime_checkable
class Curved(Protocol):
    """A task whose data is a graph."""

    def inspect_curvature(self, data: Location, settings: Any) -> Summary:
        """As `Task.inspect`, with the training split's `curvature` and `curvature_error` among the counts."""
