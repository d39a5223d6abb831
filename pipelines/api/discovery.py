"""`discover`: the best new facts that a run's model sees."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from pipelines.api.answers import answers_of, output_file
from pipelines.api.asking import with_names
from pipelines.base import progress
from pipelines.base.errors import require_counts
from pipelines.base.storage import PathOrUri
from pipelines.cluster.start import will_embed
from pipelines.data.frames import Data
from pipelines.data.writing import write_tables
from pipelines.engine.spreading import answer_on_cluster
from pipelines.runs import Run, open_run
from pipelines.tasks.contract import Request

if TYPE_CHECKING:
    import pandas as pd

_QUERIES_WORTH_SPREADING, _QUERIES_WORTH_STARTING_RAY = 30_000, 200_000


def discover(
    run: Run | PathOrUri,
    *,
    top: int = 100,
    relations: Sequence[str] = (),
    explain: bool = False,
    names: Data | None = None,
    out: PathOrUri | None = None,
    type: str | None = None,
) -> pd.DataFrame:
    """The `top` best triples that a link run's data does not hold, of all relations or of some.

    `explain` and `names` are as in `predict`. `out` names a `.parquet` or `.csv` file that gets the rows too.
    With a `type`, every tail has it.
    """
    require_counts(top=top)
    run = open_run(run)
    file = None if out is None else output_file(out, run, [names])
    answers, wanted = answers_of(run), [relations] if isinstance(relations, str) else list(map(str, relations))
    seeker = answers.discovering()
    request = with_names(Request(top=top, explain=explain, relations=wanted, of_type=type), names)
    answers.asking(request)
    leads = seeker.leads(request)
    for note in leads.notes:
        progress.say(note)
    slices, queries = leads.slices(), sum(leads.rows["queries"].to_pylist())
    found: Iterable[pa.Table] = (seeker.follow(rows, request) for rows in slices)
    if queries >= (_QUERIES_WORTH_STARTING_RAY if will_embed() else _QUERIES_WORTH_SPREADING):
        found = answer_on_cluster(run, slices, request, "follow")
    table = seeker.discoveries(_with_progress(found, slices, queries), request)
    if file is not None:
        write_tables(iter([table]), file)
    return table.to_pandas()


def _with_progress(found: Iterable[pa.Table], slices: Sequence[pa.Table], queries: int) -> Iterator[pa.Table]:
    began, done, sizes = time.monotonic(), 0, (sum(rows["queries"].to_pylist()) for rows in slices)
    with progress.live() as show:
        show(f"Asking {queries:,} queries")
        for table in found:
            done += next(sizes, 0)
            left = (queries - done) * (time.monotonic() - began) / done
            show(f"{done:,} of {queries:,} queries, about {progress.duration(left)} left")
            yield table
