"""`audit`: the facts that are most likely wrong."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pipelines.api.answers import answers_of, output_file
from pipelines.api.asking import located, with_names
from pipelines.base import progress
from pipelines.base.errors import require_counts
from pipelines.base.storage import PathOrUri
from pipelines.data.frames import Data
from pipelines.data.writing import write_tables
from pipelines.runs import Run, open_run
from pipelines.tasks.contract import Request

if TYPE_CHECKING:
    import pandas as pd


def audit(
    run: Run | PathOrUri,
    triples: Data | None = None,
    *,
    top: int = 100,
    explain: bool = False,
    names: Data | None = None,
    out: PathOrUri | None = None,
    settings: Mapping[str, Any] | None = None,
    skip_unknown: bool = False,
) -> pd.DataFrame:
    """The `top` most doubtful of a link run's own triples, or of some others. Each is scored as if it were unknown.

    `instead` is the tail that the model prefers, and `explain` adds the evidence for that. `out` names a file that
    gets the rows too. The rest is as in `predict`.
    """
    require_counts(top=top)
    run = open_run(run)
    file = None if out is None else output_file(out, run, [triples, names])
    asked = Request(located(triples, "triples"), settings or {}, top, explain=explain, skip_unknown=skip_unknown)
    table, notes = answers_of(run).audit(with_names(asked, names))
    for note in notes:
        progress.say(note)
    if file is not None:
        write_tables(iter([table]), file)
    return table.to_pandas()
