"""`similar`: the nearest entities, items or samples."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from pipelines.api.answers import answers_of, output_file
from pipelines.api.asking import as_frame, posed_alike
from pipelines.base.storage import PathOrUri
from pipelines.data.frames import Data
from pipelines.data.writing import write_tables
from pipelines.runs import Run, open_run
from pipelines.tasks.contract import Request

if TYPE_CHECKING:
    import pandas as pd


def similar(
    run: Run | PathOrUri,
    ids: Data | None = None,
    *,
    top: int = 10,
    names: Data | None = None,
    skip_unknown: bool = False,
    settings: Mapping[str, Any] | None = None,
    out: PathOrUri | None = None,
) -> pd.DataFrame:
    """The `top` nearest neighbours of some entities, items or samples, or of all, by the model's own distance.

    `names`, `skip_unknown` and `settings` are as in `predict`. `out` names a file that gets the rows too.
    """
    run, asked = open_run(run), Request(reading=settings or {}, top=top, skip_unknown=skip_unknown)
    file = None if out is None else output_file(out, run, [ids, names])
    tables = list(_neighbours(run, asked, ids, names))
    if file is not None:
        write_tables(iter(tables), file)
    return as_frame(tables)


def write_similar(run: PathOrUri, asked: Request, ids: Data | None, names: Data | None, out: PathOrUri) -> int:
    """As `similar`, streamed into a file. Returns the number of rows."""
    opened = open_run(run)
    return write_tables(_neighbours(opened, asked, ids, names), output_file(out, opened, [ids, names]))


def _neighbours(run: Run, asked: Request, ids: Data | None, names: Data | None) -> Iterator[pa.Table]:
    alike, request, slices = posed_alike(answers_of(run), asked, ids, names)
    yield from (alike.predict(rows, request) for rows in slices)
