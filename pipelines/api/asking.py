"""From a call's arguments to checked questions, and from their answers to a DataFrame. Nothing is written to disk."""

from __future__ import annotations

from collections.abc import Iterable, Sized
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from pipelines.base import progress
from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.frames import Data, as_location
from pipelines.data.reading import read_names
from pipelines.tasks.answering import needs_a_jury, side_reading
from pipelines.tasks.contract import Asking, Choosing, Comparing, Discovering, Explaining, Learning, Request, Versatile

if TYPE_CHECKING:
    import pandas as pd

Posed = tuple[Asking, Request, list[pa.Table]]
"""What is to answer, the whole request, and the batches of its questions, of which there is at least one."""


def posed(
    answers: Asking,
    asked: Request,
    queries: Data | None,
    *,
    names: Data | None = None,
    given: Data | None = None,
    allow: Data | None = None,
    deny: Data | None = None,
) -> Posed:
    """For `predict`. `asked` is completed with all that has to be read."""
    asked = worded(asked, names, answers)
    if asked.of_type is not None and not isinstance(answers, Discovering):
        raise UserError("--type is for link runs; leave it out, or list the answers in --allow.")
    if asked.ask != "weights":
        if not isinstance(answers, Versatile):
            raise UserError("--ask is for tensor runs; leave it out.")
        answers = answers.asking(asked.ask)
    if given is not None and not _is_empty(given):
        if not isinstance(answers, Learning):
            raise UserError("--given is for link and rank runs; give new samples as QUERIES.")
        answers, notes = answers.informed(as_location(given, "given"), asked)
        _say(notes)
    lists: dict[str, Any] = {name: ids for name, ids in (("allow", allow), ("deny", deny)) if ids is not None}
    for name, ids in lists.items():
        if not isinstance(answers, Choosing):
            raise UserError("Allow and deny lists are for link and rank runs; leave them out.")
        lists[name], notes = ((), ()) if _is_empty(ids) else answers.listed(as_location(ids, name), asked)
        _say(notes)
    return _questioned(answers, replace(asked, queries=_located(queries, "queries"), **lists))


def posed_alike(answers: object, asked: Request, ids: Data | None, names: Data | None) -> Posed:
    """For `similar`."""
    if not isinstance(answers, Comparing):
        raise UserError("This task's models have no distance between ids; use predict.")
    return _questioned(answers.alike(), replace(_with_names(asked, names), queries=_located(ids, "ids")))


def worded(asked: Request, names: Data | None, answers: object) -> Request:
    """The request with its `names`, if the answers can give what it asks for in words."""
    if names is None and not asked.explain:
        return asked
    if not isinstance(answers, Explaining):
        raise UserError(f"This task's answers take no {'--explain' if asked.explain else '--names'}; leave it out.")
    if asked.explain and not answers.explains:
        raise needs_a_jury("--explain")
    return _with_names(asked, names)


def as_frame(tables: Iterable[pa.Table]) -> pd.DataFrame:
    return pa.concat_tables(tables).to_pandas()


def _with_names(asked: Request, names: Data | None) -> Request:
    if names is None:
        return asked
    table, warnings = read_names(as_location(names, "names"), side_reading(asked))
    _say(warnings)
    return replace(asked, names=table)


def _questioned(answers: Asking, request: Request) -> Posed:
    if request.top < 1:
        raise UserError(f"top is {request.top}; ask for 1 or more.")
    questions = answers.questions(request)
    _say(questions.notes)
    return answers, request, questions.slices() or [questions.rows]


def _located(data: Data | None, name: str) -> Location | None:
    return None if data is None else as_location(data, name)


def _is_empty(data: Data) -> bool:
    """A sparse array has no length."""
    return isinstance(data, Sized) and not isinstance(data, str) and not hasattr(data, "nnz") and not len(data)


def _say(notes: Iterable[str]) -> None:
    for note in notes:
        progress.say(note)
