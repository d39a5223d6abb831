"""What the link and rank tasks share: preparation's steps, the adapter onto `geoselect`, and drawing a pool."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel

from geoselect import InputError, Pool
from pipelines.base.errors import UserError
from pipelines.base.settings import Value
from pipelines.base.storage import Location
from pipelines.data.coding import understood
from pipelines.data.reading import Source, is_archive, list_files
from pipelines.tasks import additions, refitting
from pipelines.tasks.coded import SPLITS, Coded, Schema
from pipelines.tasks.contract import Metrics, Summary, Trained, Training, Worker
from pipelines.tasks.cores import Cores
from pipelines.tasks.prepared import write_prepared

if TYPE_CHECKING:
    import optuna

MOST_SPACES = 5
RAY_DATA_BYTES = 16 << 20
"""Smaller data is prepared by the driver, in less time than Ray Data's processes take to start."""


class GatedTask(Cores, ABC):
    """The parts of `Task` that differ between link and rank only in how files become codes."""

    settings: type[BaseModel]
    metrics: Sequence[str]
    schema: Schema
    open: Callable[..., dict[str, Source]]
    """From `(data, settings)` to each split's table."""
    code: Callable[..., tuple[Coded, Summary]]
    """From `(sources, settings, out=None)` to the prepared data. With `out`, Ray Data writes the rows there."""

    def objective(self, summary: Summary) -> str:
        return self.metrics[0]

    def inputs(self, data: Location, settings: Any) -> Sequence[Location]:
        sources = self.open(data, settings).values()
        return [data] if is_archive(data) else [file for source in sources for file in list_files(source.location)]

    def inspect(self, data: Location, settings: Any) -> Summary:
        return self.completed(*self.code(self.open(data, settings), settings), data, settings)[1]

    def completed(self, coded: Coded, summary: Summary, data: Location, settings: Any) -> tuple[Coded, Summary]:
        """With what lies in other files than the splits'."""
        return coded, summary

    def inspect_curvature(self, data: Location, settings: Any) -> Summary:
        from pipelines.tasks.curvature import with_curvature

        return with_curvature(*self.code(self.open(data, settings), settings))

    def is_small(self, data: Location, settings: Any) -> bool:
        return sum(source.size for source in self.open(data, settings).values()) < RAY_DATA_BYTES

    def prepare(self, data: Location, settings: Any, out: Location) -> Summary:
        sources, shards = self.open(data, settings), None if self.is_small(data, settings) else out
        coded, summary = self.completed(*self.code(sources, settings, shards), data, settings)
        write_prepared(coded, out)
        return summary

    def prepare_update(self, parent: Trained, data: Location, settings: Any, out: Location) -> Summary:
        """A split is drawn from the additions only where the parent's was drawn too."""
        old, sources = Coded.of_model(parent.model, self.schema), self.open(data, settings)
        shares = {f"{split}_share": 0.0 for split in SPLITS[1:] if split not in old.drawn}
        new, found = self.code(sources, settings.model_copy(update=shares))
        (whole, added, known), (notes, warnings) = additions.joined(old, new), understood(sources)
        counts = additions.counts_of(whole, found.counts) | {f"added_{split}": rows for split, rows in added.items()}
        counts |= {f"added_{name}": len(ids) - len(old.ids[name]) for name, ids in whole.ids.items()}
        counts["before"] = self.before(parent, whole) if len(whole.splits["test"]) else {}
        whole, summary = self.completed(whole, Summary(counts, notes + known, warnings), data, settings)
        write_prepared(whole, out)
        return summary

    @abstractmethod
    def before(self, parent: Trained, whole: Coded) -> Metrics:
        """The parent's figures on the grown test split, where it knows nothing of the new ids."""

    @abstractmethod
    def begin(self, data: Coded, settings: Any, worker: Worker) -> Any:
        """The library's training."""

    @abstractmethod
    def single(self, arrays: Mapping[str, np.ndarray], settings: Any) -> Any:
        """The library's model."""

    @abstractmethod
    def evaluator(self, settings: Any) -> refitting.Evaluate: ...

    def update_epochs(self, settings: Any, summary: Summary) -> int:
        """An eighth of a training, and the new rows' share of one."""
        share = summary.counts["added_train"] / summary.counts["train"]
        return min(settings.epochs, max(1, int(settings.epochs * (1 / 8 + share))))

    def start(self, data: Coded, settings: Any, worker: Worker) -> Training:
        begin = partial(self.begin, worker=worker)
        return refitting.GatedTraining(begin, data, settings, self.evaluator(settings))

    def start_from(self, arrays: Mapping[str, np.ndarray], data: Coded, settings: Any, worker: Worker) -> Training:
        """Each stage starts from the parent's weights that have seen no more splits than it may."""
        stages = refitting.stages(arrays)

        def begin(own: Coded, given: Any) -> Any:
            training = self.begin(own, given.model_copy(update={"scheme": "exact"}), worker)
            training.start_from(self.single(stages[: own.refits + 1][-1], settings))
            return training

        return refitting.GatedTraining(
            begin, data, settings._retraced(settings.update_epochs), self.evaluator(settings)
        )

    def load(self, prepared: Location, worker: Worker) -> Coded:
        """All of it, since each epoch deals the rows anew."""
        return Coded.read(prepared, self.schema)


def suggest_spaces(
    trial: optuna.Trial,
    fixed: Mapping[str, Value],
    *,
    sizes: Sequence[int],
    curvature: tuple[float, float],
    curved: bool = True,
) -> dict[str, Value]:
    """The pool, K and the curvature, as far as `fixed` leaves them open."""
    drawn: dict[str, Value] = {}
    if "pool" not in fixed:
        fewest = max(1, int(fixed.get("k") or 0))
        spaces = trial.suggest_int("spaces", fewest, max(fewest, MOST_SPACES))
        flat = trial.suggest_int("flat_spaces", 0 if curved else spaces, spaces)
        spheres = trial.suggest_int("spheres", 0, spaces - flat)
        size = sizes[trial.suggest_int("size_step", 0, len(sizes) - 1)]
        kinds = "P" * (spaces - flat - spheres) + "D" * spheres + "E" * flat
        drawn["pool"] = str(Pool(tuple(kinds), (size,) * spaces))
    try:
        pool = Pool.parse(str({**fixed, **drawn}["pool"]))
    except InputError as error:
        raise UserError(str(error)) from None
    if "k" not in fixed:
        # Counted down from N, so that the plain product is one value to the sampler whatever the pool.
        drawn["k"] = len(pool) - trial.suggest_int("unused_spaces", 0, len(pool) - 1)
    if "curvature" not in fixed and any(pool.signs):
        drawn["curvature"] = trial.suggest_float("curvature", *curvature, log=True)
    return drawn


def suggest_own(trial: optuna.Trial, fixed: Mapping[str, Value]) -> dict[str, Value]:
    """For a user's own model, of which only the width and the rate are known to matter."""
    width = {} if "pool" in fixed else {"pool": f"E{16 << trial.suggest_int('doublings', 0, 4)}"}
    return width | suggest_log(trial, fixed, {"lr": (1e-3, 5e-2)})


def suggest_log(
    trial: optuna.Trial, fixed: Mapping[str, Value], ranges: Mapping[str, tuple[float, float]]
) -> dict[str, Value]:
    return {name: trial.suggest_float(name, *ends, log=True) for name, ends in ranges.items() if name not in fixed}
