"""A saved ranking model's figures and tables, under the user's ids."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np

from geoselect import RankEvaluation, RankJury
from geoselect.rank.evaluation import CUT, exposure, shares_of_users
from pipelines.tasks import answering
from pipelines.tasks.contract import Export, Marked, Request
from pipelines.tasks.rank.audiences import by_audience, by_timing
from pipelines.tasks.rank.cold import by_history
from pipelines.tasks.rank.export import export_ranking
from pipelines.tasks.rank.marks import rank_marks
from pipelines.tasks.rank.recommending import Recommending
from pipelines.tasks.rank.testing import as_asked, ranked
from pipelines.tasks.retrieval.coded import TIMED


class RankAnswers(Recommending):
    def evaluate(self, split: str) -> Marked:
        """A jury's judge learned on the valid split, so its ranks there are the cross-fitted ones."""
        if (earlier := self._before(split)) is not self:
            return earlier.evaluate(split)
        (pairs, known), cutoff = self._held_out(split), self._settings.cutoff
        model = as_asked(self._model, self._data, split)
        listed = ranked(model, self._data, pairs, split, cutoff or CUT)
        result, beside = (
            listed if cutoff else RankEvaluation(listed.pairs, listed.ranks),
            dict[str, answering.Breakdown](),
        )
        if jury := model if isinstance(model, RankJury) else None:
            if split == "valid":
                result, each = jury.validation()
                alone = each[jury.experts.index(jury.best)]
            else:
                alone = ranked(jury.best, self._data, pairs, split, cutoff)
            beside["best_single_model"] = [{"group": jury.best.settings.title, "count": len(pairs), **alone.metrics}]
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
        if self._data.drawn_by in TIMED or self._data.is_newcomers(split).any():
            beside["audience"] = by_audience(self._data, split, result.metrics, cutoff)
        if rows := by_timing(self._data, split, result):
            beside["timing"] = rows
        # A jury's judge learned on the valid split.
        is_fair = split == "test" or not jury
        if rows := by_history(model, result, self._data, known, again=is_fair):
            beside["history"] = rows
        new = self._data.splits[split][self._data.is_newcomers(split)]
        if jury and jury.reads_users and is_fair and len(new):
            sizes, metrics = (
                {"count": len(new), "users": len(np.unique(new[:, 0]))},
                ranked(jury, self._data, new, split, None).metrics,
            )
            beside["audience"].append({"group": "newcomers: the model", **sizes, **metrics})
        marks = partial(rank_marks, result, self._data)
        return Marked(split, result.metrics, beside | breakdowns, self._notes(Request()), marks=marks)

    def export(self) -> Export:
        return export_ranking(self._model, self._data)
