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
from pipelines.tasks.contract import Summary, Task, Trained
from pipelines.tasks.model_files import weights_hash, write_arrays

NOT_INHERITED: Mapping[str, Value] = {
    "update_epochs": None,
    "memory_gb": None,
    "types": None,
    "features": None,
    "user_features": None,
    "relation_features": None,
    "false_triples": None,
    "labels": None,
    "context": None,
}
"""Files that may be gone by now. The parent's model holds the side tables that it was given."""


@dataclass(frozen=True)
class Parent:
    trained: Trained
    members: Sequence[Trained]
    """An ensemble's members, or the model itself."""
    record: Mapping[str, Value]
    changes: Mapping[str, Value]
    """The settings that the user gave the update."""

    @classmethod
    def of(cls, task: Task, run: Run, changes: Mapping[str, Value]) -> Parent:
        trained, row = Trained(run.model(), run.settings()), run.best()
        members = task.combining().members(trained) if task.is_ensemble(trained.settings.model) else [trained]
        record = {"run": storage.show(run.location), "trial": row["trial"], "data_hash": row["data_hash"]}
        return cls(trained, members, record | {"weights_hash": weights_hash(trained.model)}, changes)

    def inherited(self, settings: Any) -> dict[str, Value]:
        """Only an ensemble itself takes `false_triples`."""
        is_ensemble = all(settings is not member.settings for member in self.members)
        changes = {name: value for name, value in self.changes.items() if name != "false_triples" or is_ensemble}
        return {name: NOT_INHERITED.get(name, value) for name, value in settings.model_dump().items()} | changes

    def trials(self, task: Task, summary: Summary) -> list[dict[str, Value]]:
        """The settings of the model; or of an ensemble's members, and then its own."""
        given, suited = self.changes.get("update_epochs"), task.updating().update_epochs
        members = [
            self.inherited(member.settings) | {"update_epochs": given or suited(member.settings, summary)}
            for member in self.members
        ]
        return members + [self.inherited(self.trained.settings)] * task.is_ensemble(self.trained.settings.model)

    def data_hash(self, additions: str) -> str:
        return hashlib.sha256(f"{self.record['data_hash']}+{additions}".encode()).hexdigest()[:16]

    def prepare(self, task: Task, data: Location, settings: Any, out: Location) -> Summary:
        """The weights lie beside the prepared data, where every worker can read them."""
        summary = task.updating().prepare_update(self.trained, data, settings, out)
        for trial, member in enumerate(self.members, 1):
            write_arrays(start_of(out, trial), member.model.arrays)
        return summary


def start_of(prepared: Location, trial: int) -> Location:
    return storage.child(prepared, "starts", f"{trial}.safetensors")
