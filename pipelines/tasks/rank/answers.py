"""A saved ranking model's recommendations, figures and tables, under the user's ids."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch

from geoselect import RankEvaluation, RankModel, evaluate_ranking
from geoselect.ranking import Known, best
from pipelines.base.errors import UserError
from pipelines.data.coding import look_up
from pipelines.data.reading import read_ids
from pipelines.tasks import answering
from pipelines.tasks.coded import counted
from pipelines.tasks.contract import Evaluation, Export, Questions, Request, SavedModel
from pipelines.tasks.rank.data import SCHEMA, USER
from pipelines.tasks.rank.export import export_ranking
from pipelines.tasks.rank.settings import Settings, UserSettings


class RankAnswers(answering.Picking):
    def __init__(self, saved: SavedModel, settings: Settings) -> None:
        self._model = RankModel.from_arrays(saved.arrays, settings)
        super().__init__(saved, settings, SCHEMA, "items")
        self._popularity, self._activity = self._data.seen("items"), self._data.seen("users")

    @cached_property
    def _known(self) -> Known:
        return Known(*self._data.known().T)

    def questions(self, request: Request) -> Questions:
        """Rows of `user`, their `code` or -1, and whether popularity stands in for the model."""
        barred, notes = answering.barred(request, self._data.ids["items"])
        reading = request.settings(UserSettings)
        if request.queries is None:
            codes = np.flatnonzero(self._activity)
            users = self._data.ids["users"].take(codes)
        else:
            column = replace(USER, aliases=(*USER.aliases, "id")).chosen(reading, self._settings)
            users, warnings = read_ids(request.queries, column, reading, self._data.ids["users"])
            if not len(users):
                raise UserError(f"{request.queries.path} lists no users; give one a line, or leave it out for all.")
            codes = look_up(users, self._data.ids["users"])
            notes += warnings
        fallback = (codes < 0) | (self._activity[codes] == 0)
        if fallback.any():
            notes.append(
                f"{counted(int(fallback.sum()), 'user is', 'users are')} unknown to training, such as "
                f"{users[int(fallback.argmax())].as_py()[:60]!r}, and given the most popular items (column `fallback`)."
            )
        if not request.keep_known:
            known = self._data.known()
            seen = np.bincount(known[~np.isin(known[:, 1], barred), 0], minlength=self._model.users)
            if sated := int(((seen[codes] == self._model.items - len(barred)) & (codes >= 0)).sum()):
                notes.append(f"{counted(sated, 'user has', 'users have')} seen every item on offer, and so no rows.")
        rows = pa.table({"user": users, "code": codes, "fallback": fallback})
        return Questions(rows, answering.batch_size(self._model.items, request), notes)

    def predict(self, rows: pa.Table, request: Request) -> pa.Table:
        codes, fallback = rows["code"].to_numpy(), rows["fallback"].to_numpy()
        scores = self._model.scores(np.maximum(codes, 0))
        scores[torch.tensor(fallback)] = torch.tensor(self._popularity, dtype=scores.dtype)
        if not request.keep_known:
            self._known.hide(scores, codes)
        self._hide_barred(scores.numpy(), request)
        found, values = best(scores, request.top)
        row, place = np.nonzero(found >= 0)
        answers = {
            "user": rows["user"].take(row),
            "rank": place + 1,
            "item": self._data.ids["items"].take(found[row, place]),
            "score": values[row, place],
        }
        # Only a listed user can be unknown.
        return pa.table(answers if request.queries is None else answers | {"fallback": fallback[row]})

    def evaluate(self, split: str) -> Evaluation:
        result = evaluate_ranking(self._model, *self._held_out(split))

        def figures(members: np.ndarray) -> Mapping[str, float]:
            return RankEvaluation(result.pairs[members], result.ranks[members]).metrics

        breakdowns = {
            "item_frequency": answering.by_frequency(self._popularity[result.pairs[:, 1]], figures),
            "user_frequency": answering.by_frequency(self._activity[result.pairs[:, 0]], figures),
        }
        return Evaluation(split, result.metrics, breakdowns)

    def export(self) -> Export:
        return export_ranking(self._model, self._data)
