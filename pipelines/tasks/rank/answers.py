"""A saved ranking model's recommendations, figures and tables, under the user's ids."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from geoselect import RankEvaluation, RankJury, evaluate_ranking, explain_items
from geoselect.rank.evaluation import CUT, exposure, shares_of_users
from geoselect.ranking import Known, best
from pipelines.base.errors import UserError
from pipelines.data.coding import look_up
from pipelines.data.reading import read_ids
from pipelines.tasks import answering
from pipelines.tasks.coded import counted
from pipelines.tasks.contract import Evaluation, Export, Marked, Questions, Request, SavedModel
from pipelines.tasks.rank.data import SCHEMA, USER
from pipelines.tasks.rank.export import export_ranking
from pipelines.tasks.rank.jury import load_model
from pipelines.tasks.rank.marks import rank_marks
from pipelines.tasks.rank.settings import Settings, UserSettings


class RankAnswers(answering.Picking):
    def __init__(self, saved: SavedModel, settings: Settings) -> None:
        self._model = load_model(saved, settings)
        self._jury = self._model if isinstance(self._model, RankJury) else None
        self.explains = self._jury is not None
        super().__init__(saved, settings, SCHEMA, "items")
        self._popularity, self._activity = self._data.seen("items"), self._data.seen("users")

    @cached_property
    def _known(self) -> Known:
        return Known(*self._data.known().T)

    def _notes(self, request: Request) -> list[str]:
        """Also refuses names that fit nothing, before any work is done."""
        self._words(request)
        return [self._jury.note] if self._jury and self._jury.note else []

    def questions(self, request: Request) -> Questions:
        """Rows of `user`, their `code` or -1, and whether popularity stands in for the model."""
        barred, notes = answering.barred(request, self._data.ids["items"])
        notes += self._notes(request)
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
        pairs, values = np.stack([np.maximum(codes, 0)[row], found[row, place]], 1), values[row, place]
        labels = self._labelled(pairs, request) | {"user": rows["user"].take(row)}
        if "user_name" in labels:
            labels["user_name"] = pc.if_else(codes[row] < 0, None, labels["user_name"])
        own = {name: labels.pop(name) for name in ("user", "user_name") if name in labels}
        answers = own | {"rank": place + 1, **labels, "score": values}
        if self._jury:
            answers["probability"] = pa.array(
                np.where(fallback[row], np.nan, self._jury.probabilities(values)), from_pandas=True
            )
            if request.explain:
                answers["why"] = self._reasons(self._jury, pairs, fallback[row], request)
        # Only a listed user can be unknown.
        return pa.table(answers if request.queries is None else answers | {"fallback": fallback[row]})

    def _reasons(self, jury: RankJury, pairs: np.ndarray, fallback: np.ndarray, request: Request) -> pa.Array:
        words = self._words(request)["items"]
        lines = np.full(len(pairs), "It is popular, and training does not know this user.", object)
        # A line break in a name would break a reason's line.
        lines[~fallback] = explain_items(
            jury, pairs[~fallback, 0], pairs[~fallback, 1], lambda code: " ".join(words[code].as_py().splitlines())
        )
        return pa.array(lines, pa.string())

    def evaluate(self, split: str) -> Evaluation:
        """A jury's judge learned on the valid split, so its ranks there are the cross-fitted ones."""
        if (earlier := self._before(split)) is not self:
            return earlier.evaluate(split)
        (pairs, known), cutoff = self._held_out(split), self._settings.cutoff
        listed = evaluate_ranking(self._model, pairs, known, cutoff=cutoff or CUT)
        result, beside = (
            listed if cutoff else RankEvaluation(listed.pairs, listed.ranks),
            dict[str, answering.Breakdown](),
        )
        if jury := self._jury:
            if split == "valid":
                result, each = jury.validation()
                alone = each[jury.experts.index(jury.best)]
            else:
                alone = evaluate_ranking(jury.best, pairs, known, cutoff=cutoff)
            beside["best_single_model"] = [{"group": jury.best.settings._title, "count": len(pairs), **alone.metrics}]
        wanted = exposure(
            np.bincount(result.pairs[:, 1], minlength=self._model.items), shares_of_users(known, self._model.items)
        )

        def figures(members: np.ndarray) -> Mapping[str, float]:
            return RankEvaluation(result.pairs[members], result.ranks[members], cutoff).metrics

        breakdowns: dict[str, answering.Breakdown] = {
            "item_frequency": answering.by_frequency(self._popularity[result.pairs[:, 1]], figures),
            "user_frequency": answering.by_frequency(self._activity[result.pairs[:, 0]], figures),
            "catalogue": [
                {"group": f"top {listed.cutoff}", "count": len(result.users), **listed.exposure},
                {"group": "held out", "count": len(result.users), **wanted},
            ],
        }
        marks = partial(rank_marks, result, self._data)
        return Marked(split, result.metrics, beside | breakdowns, self._notes(Request()), marks=marks)

    def export(self) -> Export:
        return export_ranking(self._model, self._data)
