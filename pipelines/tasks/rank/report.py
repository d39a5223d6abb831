"""The rank task's part of a report."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from geoselect import RankModel
from geoselect.rank.gated import GatedRanker
from pipelines.render.blocks import Section, Table
from pipelines.tasks import gated_report
from pipelines.tasks.coded import Coded
from pipelines.tasks.contract import Evidence
from pipelines.tasks.curvature import training_edges
from pipelines.tasks.rank.data import SCHEMA

_BANDS, _TOP_ITEMS = 5, 10


class RankReporter:
    traits = staticmethod(gated_report.pool_traits)

    def sections(self, evidence: Evidence) -> Sequence[Section]:
        if (kept := evidence.kept) is None:
            return []
        data, model = Coded.of_model(kept.model, SCHEMA), RankModel.from_arrays(kept.model.arrays, kept.settings)
        train, edges = data.splits["train"], training_edges(data)
        blocks = gated_report.curvature_blocks(edges, "the graph of users and their training items")
        curvature = Section(gated_report.CURVATURE_TITLE, blocks)
        if not isinstance(model, GatedRanker):
            return [gated_report.no_spaces(kept.settings.model), curvature]
        choices = gated_report.Choices(model.pool, lambda rows: model.chosen(*rows.T), train, "training pairs")
        spaces = choices.spaces_section(
            gated_report.spaces_table(model.pool, model.curvatures(), kept.settings.curvature)
        )
        if not choices.gated:
            return [spaces, curvature]

        def name(node: int) -> str:
            return (data.ids["users"][node] if node < model.users else data.ids["items"][node - model.users]).as_py()

        arrows = "An arrow leads from a user to an item, in the colour of the spaces that score the pair."
        chosen = [choices.overall(), _by_activity(data, choices), _by_item(data, choices)]
        section = Section(gated_report.CHOICES_TITLE, [*chosen, *choices.subgraph(train, edges, name, arrows)])
        return [spaces, section, curvature]


def _by_activity(data: Coded, choices: gated_report.Choices) -> Table:
    train, activity, rows = data.splits["train"], data.seen("users"), []
    limits = np.quantile(activity[activity > 0], np.arange(1, _BANDS) / _BANDS)
    bands = np.where(activity > 0, np.digitize(activity, limits, right=True), -1)
    for band in np.unique(bands[bands >= 0]):
        own = activity[bands == band]
        span = f"{own.min():,}" + f" to {own.max():,}" * bool(np.ptp(own))
        rows.append({"items of a user": span, "users": len(own), **choices.cells(train[bands[train[:, 0]] == band])})
    return Table("By the users' activity", rows)


def _by_item(data: Coded, choices: gated_report.Choices) -> Table:
    train, popularity = data.splits["train"], data.seen("items")
    rows = [
        {"item": data.ids["items"][item].as_py(), "users": int(popularity[item])}
        | choices.cells(train[train[:, 1] == item])
        for item in np.argsort(-popularity, kind="stable")[:_TOP_ITEMS].tolist()
        if popularity[item]
    ]
    return Table("For the most popular items", rows)
