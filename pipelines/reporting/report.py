"""`report` for runs of any task."""

from __future__ import annotations

import os

from pyarrow.fs import FileType

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.storage import PathOrUri
from pipelines.render.blocks import Section
from pipelines.render.page import render
from pipelines.reporting import overview, trials
from pipelines.reporting.evidence import read_evidence
from pipelines.reporting.importance import settings_section
from pipelines.runs import Run, open_runs
from pipelines.runs.guard import destination
from pipelines.tasks.contract import Evidence
from pipelines.tasks.registry import get_task


def report(*runs: Run | PathOrUri, out: PathOrUri) -> None:
    """Write the runs' trials and what their models learned into one HTML file that works offline."""
    opened, file = open_runs(runs), storage.locate(out)
    if not file.path.lower().endswith((".html", ".htm")) or storage.kind(file) == FileType.Directory:
        raise UserError(f"{os.fspath(out)} is no HTML file; give a file name that ends in .html.")
    file = destination(out, opened.values())
    parts, lines = [], []
    for name, run in opened.items():
        evidence = read_evidence(run)
        title = f"{run.task} on {run.manifest['dataset']}"
        parts.append((title if name == run.task else f"{name}: {title}", _sections(run, evidence)))
        lines += overview.lines(name, run, evidence)
    if len(parts) == 1:
        page = render(parts[0][0], [("", parts[0][1])])
    else:
        page = render(f"{len(parts)} runs", [("", [overview.comparison(lines)]), *parts])
    storage.write_bytes(file, page.encode(errors="replace"))


def _sections(run: Run, evidence: Evidence) -> list[Section]:
    reporter = get_task(run.task).reporter()
    sections = [
        overview.summary(run, evidence),
        trials.trials_section(run, evidence),
        settings_section(run, evidence, reporter.traits if reporter else dict),
        trials.failures_section(run, evidence),
        *(reporter.sections(evidence) if reporter else ()),
    ]
    return [section for section in sections if section.blocks]
