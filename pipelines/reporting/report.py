"""`report` for runs of any task."""

from __future__ import annotations

import os
from collections.abc import Sequence

from pyarrow.fs import FileType

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.storage import Location, PathOrUri
from pipelines.render.blocks import Section
from pipelines.render.page import render
from pipelines.reporting import overview, trials
from pipelines.reporting.evidence import read_evidence
from pipelines.reporting.importance import settings_section
from pipelines.reporting.tables import short_names
from pipelines.runs import Run, open_run
from pipelines.tasks.contract import Evidence, Reporting
from pipelines.tasks.registry import get_task

_RECORDS = ("results", "history", "trials", "models", "checkpoints")


def report(*runs: Run | PathOrUri, out: PathOrUri) -> None:
    """Write the runs' trials and what their models learned into one HTML file that works offline."""
    if not runs:
        raise UserError("No run was given; name at least one run folder.")
    opened = {storage.show(run.location): run for run in (r if isinstance(r, Run) else open_run(r) for r in runs)}
    file = _destination(list(opened.values()), out)
    parts, lines = [], []
    for name, run in zip(short_names(list(opened)), opened.values(), strict=True):
        evidence = read_evidence(run)
        title = f"{run.task} on {run.manifest['dataset']}"
        parts.append((title if name == run.task else f"{name}: {title}", _sections(run, evidence)))
        lines.append(overview.line(name, run, evidence))
    if len(parts) == 1:
        page = render(parts[0][0], [("", parts[0][1])])
    else:
        page = render(f"{len(parts)} runs", [("", [overview.comparison(lines)]), *parts])
    storage.write_bytes(file, page.encode(errors="replace"))


def _destination(runs: Sequence[Run], out: PathOrUri) -> Location:
    file = storage.locate(out)
    if not file.path.lower().endswith((".html", ".htm")) or storage.kind(file) == FileType.Directory:
        raise UserError(f"{os.fspath(out)} is no HTML file; give a file name that ends in .html.")
    if file.path.startswith(tuple(f"{run.location.path}/{folder}/" for run in runs for folder in _RECORDS)):
        raise UserError(f"{os.fspath(out)} lies in the run's own records; write somewhere else.")
    return file


def _sections(run: Run, evidence: Evidence) -> list[Section]:
    task = get_task(run.task)
    reporter = task.reporter() if isinstance(task, Reporting) else None
    sections = [
        overview.summary(run, evidence),
        trials.trials_section(run, evidence),
        settings_section(run, evidence, reporter.traits if reporter else dict),
        trials.failures_section(run, evidence),
        *(reporter.sections(evidence) if reporter else ()),
    ]
    return [section for section in sections if section.blocks]
