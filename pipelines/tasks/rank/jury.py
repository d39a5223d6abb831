"""The rank task's juries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from geoselect import RankJury, RankModel
from geoselect.retrieval.rank.fitting import RankJuryFit
from geoselect.retrieval.stages import Arrays
from pipelines.base.errors import UserError
from pipelines.tasks.answering import refusals
from pipelines.tasks.contract import SavedModel, Summary
from pipelines.tasks.own import require_loaded
from pipelines.tasks.rank.data import interactions
from pipelines.tasks.rank.memory import check_jury_fits
from pipelines.tasks.rank.settings import Settings
from pipelines.tasks.retrieval.coded import Coded
from pipelines.tasks.retrieval.juries import Juries


def load_model(saved: SavedModel, settings: Settings) -> RankModel:
    require_loaded(settings, "RankModule")
    with refusals():
        return (RankJury if settings.spec.is_ensemble else RankModel).from_arrays(saved.arrays, settings)


class RankJuries(Juries):
    settings = frozenset({"evidence", "shortlist", "seed", "cutoff"})

    def check(self, settings: Settings, members: Sequence[Settings], summary: Summary) -> None:
        require_loaded(settings, "RankModule")
        self.task.require_content(settings, summary)
        if settings.asks_for_partitions:
            raise UserError("Not all of a jury's experts can train in partitions; leave scheme and partitions out.")
        check_jury_fits(settings, members, *(summary.counts[name] for name in ("users", "items", "train")))

    def stored_experts(self, arrays: Arrays) -> Sequence[tuple[Arrays, Any]]:
        return RankJury.stored_experts(arrays)

    def fit(self, data: Coded, experts: Sequence[Any], settings: Settings, inputs: Arrays) -> RankJuryFit:
        return RankJuryFit(interactions(data), experts, settings)

    def refitted(
        self, jury: RankJury, data: Coded, experts: Sequence[Any], mined: Sequence[Arrays], indexes: Sequence[Arrays]
    ) -> RankJury:
        return jury.refitted(interactions(data), experts)
