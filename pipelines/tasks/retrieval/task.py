"""What the link and rank tasks share: preparation's steps, and the adapter onto `geoselect`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from geoselect.registry import JURY, OWN, specs
from geoselect.settings import Settings
from geoselect.spec import GraphSize, LogSize
from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.settings import Value, refusing_bad_values
from pipelines.base.storage import Location
from pipelines.data import encoders
from pipelines.data.coding import understood
from pipelines.data.reading import Source, is_archive, list_files
from pipelines.tasks.answering import refusals
from pipelines.tasks.contract import Metrics, Summary, Trained, Training, Updating, Worker
from pipelines.tasks.retrieval import additions, describing, refitting, schemes
from pipelines.tasks.retrieval.coded import SPLITS, Coded, Schema
from pipelines.tasks.retrieval.cores import Cores
from pipelines.tasks.retrieval.prepared import write_prepared

if TYPE_CHECKING:
    import optuna

RAY_DATA_BYTES = 16 << 20
"""Smaller data is prepared by the driver, in less time than Ray Data's processes take to start."""
RAY_TEXT_BYTES = 1 << 20
"""The same for side tables that a sentence encoder reads."""
DESCRIBED_SHORTLIST = 192


class RetrievalTask(Cores):
    """The parts of `Task` that differ between link and rank only in how files become codes."""

    settings: type[Settings]
    metrics: Sequence[str]
    schema: Schema
    open: Callable[..., dict[str, Source]]
    """From `(data, settings)` to each split's table."""
    code: Callable[..., tuple[Coded, Summary]]
    """From `(sources, settings, out=None, parent=None)` to the prepared data. With `out`, Ray Data writes
    the rows there. Rows that are added to the data of a `parent` are read as that was."""

    def __init__(self) -> None:
        self.models = {name: spec for name, spec in specs(self.name).items() if name != OWN}

    @abstractmethod
    def size(self, summary: Summary) -> GraphSize | LogSize: ...

    def with_model(self, given: Mapping[str, Value]) -> dict[str, Value]:
        is_described = any(value for name, value in given.items() if name.endswith("features"))
        return {"model": JURY, **given} if is_described else dict(given)

    def _is_described(self, summary: Summary) -> bool:
        return f"described_{list(self.schema.values())[-1]}" in summary.counts

    def further_experts(self, summary: Summary) -> list[str]:
        """Those that read what only some data has."""
        return ["content"] * self._is_described(summary)

    def _with_experts(self, given: Mapping[str, Value], summary: Summary) -> Mapping[str, Value]:
        """Where `features` describe the answers, a jury also has room for what they propose."""
        if not (self.is_ensemble(given.get("model")) and (further := self.further_experts(summary))):
            return given
        experts = "+".join([self.settings.model_fields["experts"].default, *further])
        return {"experts": experts, **({"shortlist": DESCRIBED_SHORTLIST} if "content" in further else {}), **given}

    def require_content(self, settings: Any, summary: Summary) -> None:
        if settings.spec.reads_content and not self._is_described(summary):
            raise UserError(f"model={settings.model} reads a side table; set features to one.")
        if (
            settings.spec.is_ensemble
            and settings.features
            and "content" not in f"{settings.evidence}{settings.experts}"
        ):
            raise UserError(f"This jury would not read its features; set evidence={settings.evidence}+content.")

    def accepted(self, given: Mapping[str, Value]) -> dict[str, Value]:
        return self.settings.accepted(given)

    def plan(self, given: Mapping[str, Value], summary: Summary) -> list[dict[str, Value]]:
        with refusals(), refusing_bad_values():
            *members, model = self.settings.plan(self._with_experts(given, summary), self.size(summary))
        shared = {name: given[name] for name in given.keys() & {"refit", *schemes.NAMES, *self.data_settings}}
        return [*(shared | member for member in members), model]

    def suggest(self, trial: optuna.Trial, fixed: Mapping[str, Value], summary: Summary) -> dict[str, Value]:
        with refusals(), refusing_bad_values():
            values = self.settings.suggest(trial, fixed, self.size(summary))
        if "experts" not in fixed:
            values |= {name: value for name, value in self._with_experts(fixed, summary).items() if name == "experts"}
        return {name: value for name, value in values.items() if name not in fixed}

    def objective(self, summary: Summary) -> str:
        return self.metrics[0]

    def inputs(self, data: Location, settings: Any) -> Sequence[Location]:
        sources = self.open(data, settings).values()
        rows = [data] if is_archive(data) else [file for source in sources for file in list_files(source.location)]
        return rows + [file for table in describing.side_files(data, settings).values() for file in list_files(table)]

    def inspect(self, data: Location, settings: Any) -> Summary:
        return self._whole(data, settings, None, None)[1]

    def _whole(
        self, data: Location, settings: Any, shards: Location | None, on_ray: bool | None
    ) -> tuple[Coded, Summary]:
        coded, summary = self.code(self.open(data, settings), settings, shards)
        if settings.split == "cold":
            coded, summary = describing.with_cold_test(coded, summary, settings)
        files = describing.side_files(data, settings)
        return self.completed(*describing.described(coded, summary, files, settings, on_ray=on_ray), data, settings)

    def completed(self, coded: Coded, summary: Summary, data: Location, settings: Any) -> tuple[Coded, Summary]:
        """With what lies in other files than the splits'."""
        return coded, summary

    def inspect_curvature(self, data: Location, settings: Any) -> Summary:
        from pipelines.tasks.retrieval.curvature import with_curvature

        return with_curvature(*self.code(self.open(data, settings), settings))

    def _has_few_rows(self, data: Location, settings: Any) -> bool:
        """Or `split=cold` needs them all in this process."""
        return (
            settings.split == "cold" or sum(each.size for each in self.open(data, settings).values()) < RAY_DATA_BYTES
        )

    def is_small(self, data: Location, settings: Any) -> bool:
        tables = describing.side_files(data, settings).values() if encoders.is_neural(settings.encoder) else ()
        text = sum(storage.size(file) for table in tables for file in list_files(table))
        return text < RAY_TEXT_BYTES and self._has_few_rows(data, settings)

    def prepare(self, data: Location, settings: Any, out: Location) -> Summary:
        shards = None if self._has_few_rows(data, settings) else out
        coded, summary = self._whole(data, settings, shards, not self.is_small(data, settings))
        write_prepared(coded, out)
        return _with_drawn_count(summary, coded)

    def prepare_update(self, parent: Trained, data: Location, settings: Any, out: Location) -> Summary:
        """A split is drawn from the additions only where the parent's was drawn too."""
        old, sources = Coded.of_model(parent.model, self.schema), self.open(data, settings)
        files = describing.side_files(data, settings)
        shares = {f"{split}_share": 0.0 for split in SPLITS[1:] if split not in old.drawn}
        new, _ = self.code(sources, settings.model_copy(update=shares), parent=old)
        whole, counts, joining_notes = additions.joined(old, new, settings, may_add_nothing=bool(files))
        notes, warnings = understood(sources)
        counts["before"] = self.before(parent, whole) if len(whole.splits["test"]) else {}
        summary = Summary(counts, notes + joining_notes, warnings)
        whole, summary = self.completed(
            *describing.described(whole, summary, files, settings, on_ray=False), data, settings
        )
        write_prepared(whole, out)
        return _with_drawn_count(summary, whole)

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
    def tested(self, model: Any, data: Coded) -> Metrics:
        """The library's model on a test split that has rows."""

    def updating(self) -> Updating:
        return self

    def update_epochs(self, settings: Any, summary: Summary) -> int:
        if not settings.trains_on:
            return settings.epochs
        return refitting.warm_epochs(settings.epochs, summary.counts["added_train"] / summary.counts["train"])

    def _beginning(self, worker: Worker) -> refitting.Begin:
        def begin(data: Coded, settings: Any, weights: refitting.Arrays | None) -> Any:
            training = self.begin(data, settings, worker)
            if weights is not None:
                training.start_from(self.single(weights, settings))
            return training

        return begin

    def start(self, data: Coded, settings: Any, worker: Worker) -> Training:
        return refitting.RefittedTraining(self._beginning(worker), data, settings, self.tested)

    def start_from(self, arrays: Mapping[str, np.ndarray], data: Coded, settings: Any, worker: Worker) -> Training:
        return refitting.RefittedTraining(self._beginning(worker), data, settings, self.tested, arrays)

    def with_drawn(self, trained: Trained, data: Coded) -> refitting.Arrays:
        """The weights that `refit=drawn` makes of a stored model's. `data` is that refit's."""
        begin, weights = self._beginning(Worker()), trained.model.arrays
        return refitting.take_in_drawn(begin, data, trained.settings, weights, trained.best_epoch).fit().arrays()

    def shortened(self, settings: Any, epochs: int) -> dict[str, Value]:
        """The learning rate falls as far as it would in all the epochs."""
        decay = settings.lr_decay ** (settings.epochs / epochs)
        return {"epochs": epochs, "lr_decay": decay, "valid_every": min(settings.valid_every, epochs)}

    def refit_cost(self, settings: Any, summary: Summary) -> float:
        return refitting.cost(settings, summary.counts)

    def load(self, prepared: Location, worker: Worker) -> Coded:
        """All of it, since each epoch deals the rows anew. Many rows lie on the worker's disk."""
        return Coded.read(prepared, self.schema)


def _with_drawn_count(summary: Summary, data: Coded) -> Summary:
    return replace(summary, counts={**summary.counts, "drawn": sum(summary.counts[split] for split in data.drawn)})
