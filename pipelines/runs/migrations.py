"""What earlier versions stored, as this version expects it. The rest of the code knows only today's format.

| Format | Written by | Differs from the next in that |
|---|---|---|
| 1 | The first versions | A model's weights do not list its tables |
| 2 | 0.1.0 | No file has a checksum; a jury does not list its members, which are all the trials before it |

A run that a later version resumes holds files of both, so each step goes by what it finds and not by `format`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from pipelines.base.settings import Value, earlier_values
from pipelines.runs.layout import setting_columns
from pipelines.tasks.contract import Row, Task


def manifest(stored: Mapping[str, Any]) -> dict[str, Any]:
    """`run.json` with the keys that are newer than it."""
    return {"checksums": False, "inputs": {}, "models": [], "parent": {}, "cost": False, "race": False, **stored}


def search_pins(stored: Mapping[str, Any]) -> dict[str, Value]:
    """In a search of 0.1.0, which stored no `vary_rest`, a tensor's `rho` meant the costs as they are."""
    is_old = stored["command"] == "search" and "vary_rest" not in stored
    return {"blur": None} if is_old and "rho" in {**stored["given"][0], **stored["space"]} else {}


def settings(task: Task, stored: Mapping[str, Value]) -> dict[str, Value]:
    """A trial's settings. One that is newer than the trial has the value that held before it."""
    return {name: stored.get(name, before) for name, before in earlier_values(task).items()}


def plan(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {"members": _members(stored["trial"], stored["settings"].get("model")), **stored}


def results(stored: pa.Table) -> pa.Table:
    """Rows as they are read, with the column `members`."""
    if "members" in stored.column_names or "model" not in stored.column_names:
        return stored
    cells = ("+".join(map(str, _members(row["trial"], row["model"]))) or None for row in stored.to_pylist())
    return stored.append_column("members", pa.array(cells, pa.string()))


def _members(trial: int, model: object) -> list[int]:
    return list(range(1, trial)) if model == "jury" else []


def rows(task: Task, stored: Iterable[Row]) -> list[Row]:
    """Rows of the results or the history, with the columns that are newer than they are."""
    columns = setting_columns(task)
    newer = {columns[name]: before for name, before in earlier_values(task).items()} | {"fidelity": 1.0}
    return [{**newer, **row} for row in stored]
