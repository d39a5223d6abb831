"""What `auto` chose, beside what it had to beat."""

from __future__ import annotations

import textwrap

from pipelines.render.formats import FORMATS
from pipelines.runs import Run
from pipelines.runs.layout import members_of

_BESIDE = {"valid_skill": ("test_rmse",), "valid_map": ("test_ndcg_10",)}
"""By objective: the figures that users know better."""


def choice_text(run: Run) -> str:
    """The kept model, the best single one among its members, and the run's first trial, which is the baseline."""
    rows, chosen, objective = {row["trial"]: row for row in run.rows()}, run.best(), run.manifest["objective"]
    members = [rows[trial] for trial in members_of(chosen) if rows[trial][objective] is not None]
    roles = {"chosen": chosen}
    if members:
        roles["its best member"] = max(members, key=lambda row: row[objective])
    roles["simplest baseline"] = rows[1]
    columns = ["trial", "model", objective, objective.replace("valid_", "test_"), *_BESIDE.get(objective, ())]
    table = FORMATS["table"]([{"": role} | {name: row[name] for name in columns} for role, row in roles.items()])
    parts = ", ".join(f"{row['model']}\0(trial\0{row['trial']})" for row in members)
    said = f"Of {len(rows)} trials, validation chose {chosen['model']}{f', made of {parts}' * bool(parts)}."
    return textwrap.fill(said, 80).replace("\0", " ") + f"\n\n{table}"
