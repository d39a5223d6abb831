"""From a call's arguments to checked questions, and from their answers to a DataFrame. Nothing is written to disk."""

from __future__ import annotations

from collections.abc import Iterable, Sized
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from pipelines.base import progress
from pipelines.base.errors import UserError, require_counts
from pipelines.base.storage import Location
from pipelines.data.frames import Data, as_location
from pipelines.data.reading import read_names
from pipelines.tasks.answering import side_reading
from pipelines.tasks.contract import Answers, Asking, Request

if TYPE_CHECKING:
    import pandas as pd

Posed = tuple[Asking, Request, list[pa.Table]]
"""What is to answer, the whole request, and the batches of its questions, of which there is at least one."""


def posed(
    answers: Answers,
    asked: Request,
    queries: Data | None,
    *,
    names: Data | None = None,
    features: Data | None = None,
    given: Data | None = None,
    allow: Data | None = None,
    deny: Data | None = None,
) -> Posed:
    """For `predict`. `asked` is completed with all that has to be read."""
    asked = replace(with_names(asked, names), queries=located(queries, "queries"))
    if features is not None and not _is_empty(features):
        answers, notes = answers.described(as_location(features, "features"), asked)
        _say(notes)
    asking = answers.asking(asked)
    if given is not None and not _is_empty(given):
        asking, notes = asking.informed(as_location(given, "given"), asked)
        _say(notes)
    return _questioned(asking, asked, allow, deny)


def posed_alike(
    answers: Answers, asked: Request, ids: Data | None, names: Data | None, allow: Data | None, deny: Data | None
) -> Posed:
    """For `similar`."""
    return _questioned(answers.alike(), replace(with_names(asked, names), queries=located(ids, "ids")), allow, deny)


def as_frame(tables: Iterable[pa.Table]) -> pd.DataFrame:
    return pa.concat_tables(tables).to_pandas(use_threads=False)


def with_names(asked: Request, names: Data | None) -> Request:
    if names is None:
        return asked
    table, warnings = read_names(as_location(names, "names"), side_reading(asked))
    _say(warnings)
    return replace(asked, names=table)


def _questioned(answers: Asking, request: Request, allow: Data | None, deny: Data | None) -> Posed:
    lists: dict[str, Any] = {name: ids for name, ids in (("allow", allow), ("deny", deny)) if ids is not None}
    for name, ids in lists.items():
        lists[name], notes = ((), ()) if _is_empty(ids) else answers.listed(as_location(ids, name), request)
        _say(notes)
    if isinstance(request.where, str):
        lists["where"] = [request.where]
    request = replace(request, **lists) if lists else request
    require_counts(top=request.top or 0)
    questions = answers.questions(request)
    _say(questions.notes)
    return answers, request, questions.slices() or [questions.rows]


def located(data: Data | None, name: str) -> Location | None:
    if data is not None and _is_empty(data):
        raise UserError(f"{name} is empty, so there is nothing to answer; give at least one.")
    return None if data is None else as_location(data, name)


def _is_empty(data: Data) -> bool:
    """A sparse array has no length."""
    return isinstance(data, Sized) and not isinstance(data, str) and not hasattr(data, "nnz") and not len(data)


def _say(notes: Iterable[str]) -> None:
    for note in notes:
        progress.say(note)
