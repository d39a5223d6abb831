"""A link run's most doubtful triples, under the user's ids."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from geoselect import Jury
from pipelines.base import progress
from pipelines.base.errors import UserError
from pipelines.data.coding import distinct_rows
from pipelines.tasks.answering import refusals
from pipelines.tasks.contract import Request
from pipelines.tasks.link.data import SCHEMA, graph_of
from pipelines.tasks.link.facts import wording
from pipelines.tasks.link.predicting import Predicting
from pipelines.tasks.link.queries import known_queries, read_queries
from pipelines.tasks.retrieval.coded import SPLITS


class Auditing(Predicting):
    def _doubted(self, request: Request) -> tuple[np.ndarray, Sequence[str]]:
        if request.queries is None:
            return self._data.joined(SPLITS), []
        asked, codes, warnings = read_queries(request, self._ids, self._settings)
        if (codes == -1).any():
            raise UserError(f"{request.queries.path} has a ?; audit takes whole triples, and predict takes questions.")
        rows, skipped = known_queries(asked, codes, request)
        return np.stack([rows[name].to_numpy() for name in SCHEMA], 1), [*warnings, *skipped]

    def audit(self, request: Request) -> tuple[pa.Table, Sequence[str]]:
        from geoselect.retrieval.link.audit import Audit

        (triples, notes), words = self._doubted(request), wording(self._words(request))
        triples, model = distinct_rows(triples, self._data.sizes), self._model
        expert = model.best if isinstance(model, Jury) else model
        with refusals(), progress.live() as show:
            audit = Audit(graph_of(replace(self._data, refitted=SPLITS[1:])), expert.settings, triples, show)
            worst = np.argsort(audit.scores, kind="stable")[: request.top]
            instead, reasons = audit.instead(worst, words if request.explain else None)
        columns = {"rank": pa.array(np.arange(1, len(worst) + 1))}
        for name, codes in zip(SCHEMA, triples[worst].T, strict=True):
            columns |= self._labelled(name, codes, request)
        columns["score"] = pa.array(audit.scores[worst])
        columns |= {
            key.replace("tail", "instead"): own for key, own in self._labelled("tail", instead, request).items()
        }
        return pa.table(columns | ({"why": pa.array(reasons, pa.string())} if request.explain else {})), notes
