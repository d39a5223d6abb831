"""`predict`, `evaluate` and `export` for a run of any task."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from pipelines.base import progress, storage
from pipelines.base.errors import UserError
from pipelines.base.storage import Location, PathOrUri
from pipelines.cluster.start import will_embed
from pipelines.data.frames import Data, as_file
from pipelines.data.reading import Column, ReadSettings, read_ids
from pipelines.data.writing import ENDINGS, write_tables
from pipelines.engine.spreading import answer_on_cluster
from pipelines.runs import Run, open_run
from pipelines.runs.guard import destination
from pipelines.tasks.contract import Answers, Choosing, Evaluation, Request
from pipelines.tasks.registry import get_task

if TYPE_CHECKING:
    import pandas as pd

_LISTED = Column(
    "id", aliases=("item", "entity", "entities", "movie", "product", "sku", "code", "head", "tail"), setting=""
)
_BATCHES_WORTH_SPREADING = 8
_EXPORT_TITLE = "# Exported by geoswift\n\n"


def predict(
    run: Run | PathOrUri,
    queries: Data | None = None,
    *,
    top: int = 10,
    keep_known: bool = False,
    allow: Data | None = None,
    deny: Data | None = None,
    settings: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Answer queries with a run's model, under the user's own ids.

    `queries` are triples with `?` for one end (link), users or None for all (rank), or new samples (tensor).
    `allow` and `deny` list the entities or items that may and may not be answers. `settings` say how files are written.
    """
    asked = Request(reading=settings or {}, top=top, keep_known=keep_known)
    return pa.concat_tables(_predictions(open_run(run), asked, queries, allow=allow, deny=deny)).to_pandas()


def write_predictions(
    run: Run | PathOrUri,
    queries: Data | None = None,
    *,
    out: PathOrUri,
    top: int = 10,
    keep_known: bool = False,
    allow: Data | None = None,
    deny: Data | None = None,
    settings: Mapping[str, Any] | None = None,
) -> int:
    """As `predict`, streamed into a `.parquet` or `.csv` file. Returns the number of rows."""
    run = open_run(run)
    file = destination(out, [run])
    if not file.path.lower().endswith(ENDINGS):
        raise UserError(f"{os.fspath(out)} names no format; end it in {' or '.join(ENDINGS)}.")
    for given in (queries, allow, deny):
        if isinstance(given, str | os.PathLike) and storage.locate(given).path == file.path:
            raise UserError(f"{os.fspath(out)} is also an input; write the predictions to another file.")
    asked = Request(reading=settings or {}, top=top, keep_known=keep_known)
    return write_tables(_predictions(run, asked, queries, allow=allow, deny=deny), file)


def evaluate(run: Run | PathOrUri, *, split: Literal["valid", "test"] = "test") -> Evaluation:
    """Compute a run's figures again from its saved model, overall and by group."""
    if split not in ("valid", "test"):
        raise UserError(f"There is no split {split!r} to evaluate; choose valid or test.")
    return _answers(open_run(run)).evaluate(split)


def export(run: Run | PathOrUri, *, out: PathOrUri) -> list[str]:
    """Write a run's model into a folder as labelled Parquet tables, with a note on their use. Returns their names."""
    run = open_run(run)
    folder, exported = destination(out, [run]), _answers(run).export()
    tables = {f"{name}.parquet": table for name, table in exported.tables.items()}
    note = storage.child(folder, "README.md")
    earlier = _exported_files(note)
    for name in ("README.md", *tables):
        if name not in earlier and storage.exists(storage.child(folder, name)):
            raise UserError(f"{os.fspath(out)} already holds a {name} that is no export's; choose another folder.")
    for name in earlier - {"README.md", *tables}:
        storage.remove(storage.child(folder, name))
    # The note goes first, so that an interrupted export is known for ours and can be repeated.
    storage.write_bytes(note, f"{_EXPORT_TITLE}Tables: {', '.join(tables)}\n\n{exported.note}".encode())
    for name, table in tables.items():
        storage.write_table(storage.child(folder, name), table)
    return ["README.md", *tables]


def _exported_files(note: Location) -> set[str]:
    """What an earlier export wrote into the note's folder."""
    text = storage.read_bytes(note).decode(errors="replace") if storage.exists(note) else ""
    listed = re.match(rf"{_EXPORT_TITLE}Tables: (.*)", text)
    present = storage.names(Location(note.filesystem, note.path.rpartition("/")[0])) if listed else []
    return {"README.md", *listed[1].split(", ")}.intersection(present) if listed else set()


def _answers(run: Run) -> Answers:
    return get_task(run.task).answers(run.model(), run.settings())


def _predictions(run: Run, asked: Request, queries: Data | None, **lists: Data | None) -> Iterator[pa.Table]:
    """`asked` is completed with what has to be read: the `queries`, and the `allow` and `deny` lists."""
    if asked.top < 1:
        raise UserError(f"top is {asked.top}; ask for 1 or more.")
    answers = _answers(run)
    with ExitStack() as files:
        file = None if queries is None else storage.locate(files.enter_context(as_file(queries, "queries")))
        listed: Any = {
            name: _listed(ids, name, asked.reading, answers) for name, ids in lists.items() if ids is not None
        }
        request = replace(asked, queries=file, **listed)
        questions = answers.questions(request)
    for note in questions.notes:
        progress.say(note)
    slices = [questions.rows.slice(start, questions.batch) for start in range(0, len(questions.rows), questions.batch)]
    # Prediction uses a cluster that is there, and never starts one.
    if len(slices) >= _BATCHES_WORTH_SPREADING and not will_embed():
        yield from answer_on_cluster(run, slices, request)
    else:
        for rows in slices:
            yield answers.predict(rows, request)


def _listed(ids: Data, name: str, settings: Mapping[str, Any], answers: Answers) -> Sequence[str]:
    if isinstance(ids, Sized) and not isinstance(ids, str) and not len(ids):
        return ()
    reading = Request(reading={key: settings[key] for key in settings.keys() & {"encoding"}}).settings(ReadSettings)
    known = answers.candidates if isinstance(answers, Choosing) else pa.array([], pa.string())
    with as_file(ids, name) as path:
        listed, warnings = read_ids(storage.locate(path), _LISTED, reading, known)
    for warning in warnings:
        progress.say(warning)
    return listed.to_pylist()
