"""`similar`: the nearest entities, items or samples."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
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
    allow: Data | None = None,
    deny: Data | None = None,
    where: Sequence[str] = (),
) -> pd.DataFrame:
    """The `top` nearest neighbours of some entities, items or samples, or of all, by the model's own distance.

    `out` names a file that gets the rows too. `allow` and `deny` are lists of ids, and the rest is as in `predict`.
    """
    run, asked = open_run(run), Request(reading=settings or {}, top=top, skip_unknown=skip_unknown, where=where)
    file = None if out is None else output_file(out, run, [ids, names, allow, deny])
    tables = list(_neighbours(run, asked, ids, names, allow, deny))
    if file is not None:
        write_tables(iter(tables), file)
    return as_frame(tables)


def write_similar(run: PathOrUri, asked: Request, out: PathOrUri, *tables: Data | None) -> int:
    """As `similar`, streamed into a file. `tables` are the ids, names, allow and deny. Returns the number of rows."""
    opened = open_run(run)
    return write_tables(_neighbours(opened, asked, *tables), output_file(out, opened, tables))


def _neighbours(run: Run, asked: Request, *tables: Data | None) -> Iterator[pa.Table]:
    alike, request, slices = posed_alike(answers_of(run), asked, *tables)
    yield from (alike.predict(rows, request) for rows in slices)
