"""`predict`, `evaluate` and `export` for a run of any task."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from pipelines.api.asking import as_frame, posed
from pipelines.base import progress, storage
from pipelines.base.errors import UserError
from pipelines.base.storage import Location, PathOrUri
from pipelines.cluster.start import will_embed
from pipelines.data.datasets import find_data
from pipelines.data.frames import Data, as_file
from pipelines.data.writing import ENDINGS, write_tables
from pipelines.engine.spreading import answer_on_cluster
from pipelines.runs import Run, open_run
from pipelines.runs.guard import destination, refuse_inputs
from pipelines.tasks.contract import Answers, Evaluation, Request
from pipelines.tasks.model_files import write_rows
from pipelines.tasks.registry import get_task

if TYPE_CHECKING:
    import pandas as pd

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
    explain: bool = False,
    names: Data | None = None,
    given: Data | None = None,
    skip_unknown: bool = False,
    type: str | None = None,
    ask: str = "weights",
    features: Data | None = None,
    where: Sequence[str] = (),
) -> pd.DataFrame:
    """Answer queries with a run's model, under the user's own ids.

    `queries` are triples with one `?` (link), users or None for all (rank), or new samples (tensor).
    `allow` and `deny` list the entities or items that may and may not be answers, for all queries or, beside a `user`
    or a `query`, for each. `settings` say how files are written.
    `explain` adds a jury's reason as `why`. `names` is a table of id and name, and adds `x_name` to each id column `x`.
    `given` holds triples or pairs that training lacked, perhaps of new ids. With `skip_unknown`, a query with an id
    that is still unknown gets no rows, and is no error. `type` keeps to entities of one type.
    `features` are more rows of the run's side table. Their new ids can be asked about, and can be answers.
    `where` keeps to the answers whose rows of the side table meet conditions, such as `"price<20"`.
    A tensor run can also be `ask`ed for the values of some `cells` or all `missing` ones, or how `unusual` samples are.
    """
    asked = Request(
        reading=settings or {},
        top=top,
        keep_known=keep_known,
        explain=explain,
        skip_unknown=skip_unknown,
        of_type=type,
        ask=ask,
        where=where,
    )
    return as_frame(
        _predictions(open_run(run), asked, queries, names=names, features=features, given=given, allow=allow, deny=deny)
    )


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
    explain: bool = False,
    names: Data | None = None,
    given: Data | None = None,
    skip_unknown: bool = False,
    type: str | None = None,
    ask: str = "weights",
    features: Data | None = None,
    where: Sequence[str] = (),
) -> int:
    """As `predict`, streamed into a `.parquet` or `.csv` file. Returns the number of rows."""
    run = open_run(run)
    file = output_file(out, run, [queries, allow, deny, names, given, features])
    asked = Request(
        reading=settings or {},
        top=top,
        keep_known=keep_known,
        explain=explain,
        skip_unknown=skip_unknown,
        of_type=type,
        ask=ask,
        where=where,
    )
    return write_tables(
        _predictions(run, asked, queries, names=names, features=features, given=given, allow=allow, deny=deny), file
    )


def evaluate(
    run: Run | PathOrUri,
    *,
    split: Literal["valid", "test"] = "test",
    negatives: Data | None = None,
    ranks: PathOrUri | None = None,
    on: PathOrUri | None = None,
) -> Evaluation:
    """Compute a run's figures again from its saved model, overall and by group.

    `negatives` are false triples. A jury's probabilities for them and for the split's true ones add `accuracy`, `f1`
    and `calibration_error`. `ranks` is a `.parquet` or `.csv` file that gets a row for each query.
    `on` is the folder of another graph with the same relations: its train file is given, and its split is asked.
    """
    if split not in ("valid", "test"):
        raise UserError(f"There is no split {split!r} to evaluate; choose valid or test.")
    run = open_run(run)
    file = None if ranks is None else output_file(ranks, run, [negatives, on])
    answers, told = answers_of(run), Evaluation(split, {})
    if on is not None and negatives is not None:
        raise UserError("--on tests on another graph, and takes no --negatives; leave one of them out.")
    if negatives is not None:
        with as_file(negatives, "negatives") as path:
            told = answers.classify(split, storage.locate(path))
    marked = answers.evaluate(split) if on is None else answers.evaluate_on(find_data(on), split)
    if file is not None:
        marks = marked.marks()
        table = pa.table([*marks.queries.columns, *marks.found.values()], [*marks.queries.column_names, *marks.found])
        write_tables(iter([table]), file)
    notes = [*marked.notes, *told.notes]
    for note in notes:
        progress.say(note)
    return Evaluation(split, {**marked.metrics, **told.metrics}, marked.breakdowns, notes)


def export(run: Run | PathOrUri, *, out: PathOrUri) -> list[str]:
    """Write a run's model into a folder as labelled Parquet tables, with a note on their use. Returns their names."""
    run = open_run(run)
    folder, exported = destination(out, [run]), answers_of(run).export()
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
        write_rows(storage.child(folder, name), table)
    return ["README.md", *tables]


def _exported_files(note: Location) -> set[str]:
    """What an earlier export wrote into the note's folder."""
    text = storage.read_bytes(note).decode(errors="replace") if storage.exists(note) else ""
    listed = re.match(rf"{_EXPORT_TITLE}Tables: (.*)", text)
    present = storage.names(Location(note.filesystem, note.path.rpartition("/")[0])) if listed else []
    return {"README.md", *listed[1].split(", ")}.intersection(present) if listed else set()


def answers_of(run: Run) -> Answers:
    return get_task(run.task).answers(run.model(), run.settings())


def output_file(out: PathOrUri, run: Run, inputs: Sequence[Data | None]) -> Location:
    file = destination(out, [run])
    if not file.path.lower().endswith(ENDINGS):
        raise UserError(f"{os.fspath(out)} names no format; end it in {' or '.join(ENDINGS)}.")
    refuse_inputs(out, [storage.locate(given) for given in inputs if isinstance(given, str | os.PathLike)])
    return file


def _predictions(run: Run, asked: Request, queries: Data | None, **tables: Data | None) -> Iterator[pa.Table]:
    answers, request, slices = posed(answers_of(run), asked, queries, **tables)
    # Prediction uses a cluster that is there, and never starts one. Its actors would each solve for the newcomers.
    if len(slices) >= _BATCHES_WORTH_SPREADING and tables["given"] is tables["features"] is None and not will_embed():
        yield from answer_on_cluster(run, slices, replace(request, queries=_without_content(request.queries)))
    else:
        for rows in slices:
            yield answers.predict(rows, request)


def _without_content(queries: Location | None) -> Location | None:
    return queries and Location(queries.filesystem, queries.path)
