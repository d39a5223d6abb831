"""The run that an update starts from. It is only read."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pipelines.base import storage
from pipelines.base.settings import Value
from pipelines.base.storage import Location
from pipelines.runs import Run
from pipelines.tasks.contract import JURY, Combining, Summary, Task, Trained, Updating
from pipelines.tasks.model_files import weights_hash, write_arrays

NOT_INHERITED: Mapping[str, Value] = {
    "update_epochs": None,
    "memory_gb": None,
    "types": None,
    "false_triples": None,
    "labels": None,
    "context": None,
}
"""Files that may be gone by now. The parent's model holds the types that it was given."""


@dataclass(frozen=True)
class Parent:
    trained: Trained
    members: Sequence[Trained]
    """A jury's experts, or the model itself."""
    record: Mapping[str, Value]
    changes: Mapping[str, Value]
    """The settings that the user gave the update."""

    @classmethod
    def of(cls, task: Task, run: Run, changes: Mapping[str, Value]) -> Parent:
        trained, row = Trained(run.model(), run.settings()), run.best()
        members = task.members(trained) if isinstance(task, Combining) and trained.settings.model == JURY else [trained]
        record = {"run": storage.show(run.location), "trial": row["trial"], "data_hash": row["data_hash"]}
        return cls(trained, members, record | {"weights_hash": weights_hash(trained.model)}, changes)

    def inherited(self, settings: Any) -> dict[str, Value]:
        own = settings.model_dump()
        changes = {
            name: value for name, value in self.changes.items() if name != "false_triples" or own["model"] == JURY
        }
        return {name: NOT_INHERITED.get(name, value) for name, value in own.items()} | changes

    def trials(self, task: Task, summary: Summary) -> list[dict[str, Value]]:
        """The settings of the model; or of a jury's experts, and then its own."""
        assert isinstance(task, Updating)
        epochs = (
            self.changes.get("update_epochs") or task.update_epochs(each.settings, summary) for each in self.members
        )
        own = [
            self.inherited(each.settings) | {"update_epochs": n} for each, n in zip(self.members, epochs, strict=True)
        ]
        return own + [self.inherited(self.trained.settings)] * (self.trained.settings.model == JURY)

    def data_hash(self, additions: str) -> str:
        return hashlib.sha256(f"{self.record['data_hash']}+{additions}".encode()).hexdigest()[:16]

    def prepare(self, task: Task, data: Location, settings: Any, out: Location) -> Summary:
        """The weights lie beside the prepared data, where every worker can read them."""
        assert isinstance(task, Updating)
        summary = task.prepare_update(self.trained, data, settings, out)
        for trial, member in enumerate(self.members, 1):
            write_arrays(start_of(out, trial), member.model.arrays)
        return summary


def start_of(prepared: Location, trial: int) -> Location:
    return storage.child(prepared, "starts", f"{trial}.safetensors")
