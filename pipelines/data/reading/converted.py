"""Workbooks as CSV and Turtle as N-Triples, each through its library's reader."""

from __future__ import annotations

import csv
import io
import re
import tempfile
import zipfile
from pathlib import Path

from pyarrow import fs

from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.reading.archives import scratch_folder, version_of
from pipelines.data.reading.settings import ReadSettings

_WORKBOOK = r"(?i)\.xls[xm]$"
_TURTLE = r"(?i)\.ttl(\.(gz|bz2|zst))?$"
_copies: dict[tuple[str, str | None], Location] = {}


def is_convertible(file: Location) -> bool:
    return bool(re.search(_WORKBOOK, file.path) or re.search(_TURTLE, file.path))


def converted(file: Location, settings: ReadSettings) -> tuple[Location, ReadSettings]:
    """A copy in text, which is on this machine alone until this process ends; and how that is written."""
    is_workbook, name = re.search(_WORKBOOK, file.path), file.path.rpartition("/")[2]
    if (key := (version_of(file), settings.sheet)) not in _copies:
        with file.filesystem.open_input_stream(file.path) as stream:
            content = stream.read()
        root, name = tempfile.mkdtemp(dir=scratch_folder()), re.sub(_TURTLE, ".ttl", name)
        text = _sheet_as_csv(file, content, settings.sheet) if is_workbook else _turtle_as_triples(file, content, name)
        Path(root, name).write_bytes(text.encode())
        _copies[key] = Location(fs.SubTreeFileSystem(root, fs.LocalFileSystem()), name)
    written = {"separator": "comma", "quotes": True} if is_workbook else {"layout": "ntriples"}
    return _copies[key], settings.model_copy(update={"encoding": "utf-8", **written})


def _sheet_as_csv(file: Location, content: bytes, sheet: str | None) -> str:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError):
        raise UserError(f"{file.path} is not a whole workbook; save it again, or save the sheet as CSV.") from None
    filled = [page.title for page in book.worksheets if any(cell is not None for row in page.values for cell in row)]
    if filled and (sheet not in filled if sheet else len(filled) > 1):
        cure = " or ".join(f"sheet={title!r}" for title in filled[:6])
        raise UserError(f"{file.path} has {len(filled)} sheets with data; set {cure}, or save one as CSV.")
    text = io.StringIO()
    csv.writer(text).writerows(book[sheet or filled[0]].values if filled else ())
    return text.getvalue()


def _turtle_as_triples(file: Location, content: bytes, name: str) -> str:
    import rdflib

    try:
        graph = rdflib.Graph().parse(data=content.decode("utf-8-sig"), format="turtle", publicID="file:///")
        lines = graph.serialize(format="nt").split("\n")
    except Exception as error:  # rdflib reports bad text by assertions, index errors and plain exceptions too.
        raise UserError(f"{file.path} is not Turtle ({' '.join(str(error).split())[:160]}); mend it.") from None
    # The parser numbers blank nodes after a random stem, which would change the ids and the split at each reading.
    stem = re.sub(r"\W", "_", name)
    return "\n".join(sorted(re.sub(r"_:n[0-9a-f]{32}b(?=\d)", f"_:{stem}_", line) for line in lines))
