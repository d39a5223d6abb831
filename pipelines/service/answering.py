"""A loaded run's answers to many requests at once. Nothing here knows of Ray or HTTP."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from pipelines.api.asking import posed_alike, with_names
from pipelines.api.serving import Model
from pipelines.base import progress, storage
from pipelines.base.errors import UserError
from pipelines.base.version import own_version
from pipelines.runs import open_run
from pipelines.service.bodies import MOST_EACH_GIVEN, MOST_EXPLAINED, MOST_ROWS, Health, Predict, Similar
from pipelines.tasks.contract import Request, Row

Outcome = list[Row] | Exception
_TOGETHER = {"rank": "user", "link": "query"}
"""By task: the column that says which query a row answers."""


class Answerer:
    def __init__(self, run: str, names: str | None) -> None:
        opened = open_run(run)
        self._model, self._plain = Model(opened), with_names(Request(), names)
        best = opened.best()
        stamp = zlib.crc32(repr((opened.manifest, best)).encode())
        shown = storage.show(opened.location)
        self.health = Health(
            run=shown, task=opened.task, version=f"{best['trial']}-{stamp:08x}", geoswift=own_version()
        )

    def answer(self, bodies: Sequence[Predict | Similar]) -> list[Outcome]:
        """Requests that differ only in their queries are scored as one. A mistake fails its own request alone."""
        groups, outcomes = defaultdict(list), dict[int, Outcome]()
        for place, body in enumerate(bodies):
            if isinstance(body, Predict) and self._may_join(body):
                groups[body.top, body.explain, body.keep_known, body.skip_unknown, body.type, *body.where].append(place)
        with progress.silence():
            for places in (places for places in groups.values() if len(places) > 1):
                outcomes |= self._together({place: bodies[place] for place in places})
            return [outcomes[at] if at in outcomes else self._alone(body) for at, body in enumerate(bodies)]

    def _may_join(self, body: Predict) -> bool:
        if not body.queries or (body.given, body.allow, body.deny, body.ask) != (None, None, None, "weights"):
            return False
        if self._model.task == "link":
            return all(type(row) is list and list(map(type, row)) == [str] * 3 for row in body.queries)
        return self._model.task == "rank" and all(type(user) is str for user in body.queries)

    def _together(self, bodies: dict[int, Any]) -> dict[int, Outcome]:
        """Leaves out the requests whose rows cannot be told with certainty, such as of an id that reading tidied."""
        key, queries = _TOGETHER[self._model.task], [query for body in bodies.values() for query in body.queries]
        found = self._alone(next(iter(bodies.values())).model_copy(update={"queries": queries}))
        if isinstance(found, Exception):
            return {}
        by_query, outcomes, start = defaultdict(list), dict[int, Outcome](), 0
        for row in found:
            by_query[row[key]].append(row)
        for place, body in bodies.items():
            asked = list(dict.fromkeys(body.queries)) if key == "user" else range(start, start + len(body.queries))
            if all(query in by_query for query in asked):
                rows = [row for query in asked for row in by_query[query]]
                outcomes[place] = rows if key == "user" else [row | {key: row[key] - start} for row in rows]
            start += len(body.queries)
        return outcomes

    def _alone(self, body: Predict | Similar) -> Outcome:
        try:
            return self._table(body).to_pylist()
        except Exception as error:
            return error

    def _table(self, body: Predict | Similar) -> pa.Table:
        asked = replace(self._plain, top=body.top, where=body.where, skip_unknown=body.skip_unknown)
        if isinstance(body, Similar):
            _require_few(len(body.ids) * body.top, MOST_ROWS)
            return self._model.table(asked, body.ids, posed_alike, names=None, allow=body.allow, deny=body.deny)
        is_session = isinstance(body.given, list) and body.given and isinstance(body.given[0], str | int)
        if body.queries is None and not is_session:
            raise UserError("queries is missing; list them, or give one visitor's items as a list in given.")
        if self._model.task == "link" and body.given and len(body.queries or ()) > MOST_EACH_GIVEN:
            raise UserError(f"With given, the limit is {MOST_EACH_GIVEN} queries; ask for fewer at a time.")
        _require_few(len(body.queries or [0]) * body.top, MOST_EXPLAINED if body.explain else MOST_ROWS)
        asked = replace(asked, explain=body.explain, keep_known=body.keep_known, of_type=body.type, ask=body.ask)
        return self._model.table(asked, body.queries, given=body.given, allow=body.allow, deny=body.deny)


def _require_few(rows: int, most: int) -> None:
    if rows > most:
        raise UserError(f"That would be {rows:,} answers, and the limit is {most:,}; ask for fewer at a time.")
