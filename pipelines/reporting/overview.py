"""The top of a report: what ran on what, and what came of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from pipelines.render.blocks import Block, Section, Table
from pipelines.reporting.evidence import unfinished
from pipelines.reporting.tables import GAP
from pipelines.runs import Run
from pipelines.runs.layout import members_of
from pipelines.runs.seeds import spread
from pipelines.tasks.contract import Evidence, Row, is_refitted


def summary(run: Run, evidence: Evidence) -> Section:
    blocks: list[Block] = [_progress(run, evidence)]
    if (kept := evidence.kept) is None:
        blocks.append(
            "The folder holds no model, so only the trials are shown. A model is kept once a trial completes."
        )
    else:
        figures = _figures(run, evidence)
        caption = f"The model of trial {kept.row['trial']} is kept."
        if figures["seeds"] > 1:
            trials = ", ".join(str(row["trial"]) for row in kept.repeats)
            caption = f"The mean and sample deviation of trials {trials}, which differ only in their seeds. {caption}"
        if kept.row["stage"] != "final":
            caption += " Its settings have had no final trial, so there are no test figures."
        if members_of(kept.row):
            caption += " Its validation figure is cross-fitted. Below it is its best single model on validation data."
        if kept.row["stage"] == "final" and is_refitted(kept.row):
            caption += " It was validated, then refitted on train and valid together, and then tested."
        if kept.row["stage"] == "final" and run.task != "tensor":
            caption += f" {GAP}"
        blocks.append(Table("Result", _beside_best_member(run, evidence, figures), caption))
        defaults = run.manifest["defaults"]
        settings = [
            {
                "setting": name,
                "value": str(value),
                "default": "" if value == defaults.get(name) else str(defaults[name]),
            }
            for name, value in kept.settings.model_dump().items()
            if kept.row.get(run.manifest["columns"].get(name)) is not None and name in defaults
        ]
        blocks.append(Table("The kept model's settings", settings, "A default is given where it differs.", folded=True))
    counts = {name: count for name, count in run.summary.counts.items() if isinstance(count, int | float)}
    if counts:
        # Indented notes are rows of the user's data, and a report is made to be passed on.
        notes = " ".join(note for note in run.summary.notes if not note.startswith(" "))
        blocks.append(Table("Data", [counts], notes, folded=True))
    return Section("Summary", blocks + [f"Warning: {warning}" for warning in run.summary.warnings])


def lines(name: str, run: Run, evidence: Evidence) -> list[Row]:
    """A run among others."""
    about = {"run": name, "task": run.task, "dataset": run.manifest["dataset"], "data_hash": run.manifest["data_hash"]}
    if evidence.kept is None:
        return [about | {"model": "none yet", "trials": len(evidence.rows)}]
    about |= {"model": evidence.kept.row["model"], "trials": len(evidence.rows)}
    if is_refitted(evidence.kept.row):
        about["task"] = f"{run.task}, refitted"
    return [about | own for own in _beside_best_member(run, evidence, _figures(run, evidence))]


def comparison(lines: Sequence[Row]) -> Section:
    """One table for each task, because tasks share no metric; and one for its refitted runs, which saw more data."""
    caption = "Each run's kept settings. Figures compare only between runs on the same data, split in the same way."
    tables = [
        Table(task, [{k: v for k, v in line.items() if k != "task"} for line in lines if line["task"] == task])
        for task in dict.fromkeys(line["task"] for line in lines)
    ]
    return Section("Side by side", [caption, *tables])


def _progress(run: Run, evidence: Evidence) -> str:
    sentences = []
    for stage, name in (("race", "Trials on cores"), ("search", "Search trials"), ("final", "Final trials")):
        if counts := Counter(row["status"] for row in evidence.rows if row["stage"] == stage):
            sentences.append(f"{name}: {', '.join(f'{count:,} {status}' for status, count in sorted(counts.items()))}.")
    if not sentences:
        sentences.append("No trial has ended yet.")
    if waiting := len(unfinished(run, evidence.rows)):
        sentences.append(f"Unfinished: {waiting:,}, so the run is still going or was stopped.")
    return " ".join(sentences)


def _beside_best_member(run: Run, evidence: Evidence, figures: Row) -> list[Row]:
    """The kept model's figures; and if it is an ensemble, those of its best single model."""
    kept = evidence.kept.row if evidence.kept else {}
    if not (members := [row for row in evidence.rows if row["trial"] in members_of(kept)]):
        return [figures]
    best = max(members, key=lambda row: row[evidence.objective] or 0)
    return [{"model": kept["model"]} | figures, {"model": best["model"]} | _figures(run, evidence, [best])]


def _figures(run: Run, evidence: Evidence, rows: Sequence[Row] = ()) -> Row:
    assert evidence.kept is not None
    rows = rows or evidence.kept.repeats or [evidence.kept.row]
    figures: Row = {"seeds": len(rows)}
    for name in (evidence.objective, *(f"test_{metric}" for metric in run.manifest["metrics"])):
        if (cells := spread(rows, name))[name] is not None:
            figures |= cells
    return figures
