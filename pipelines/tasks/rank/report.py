"""The rank task's part of a report."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from geoselect import RankJury, RankModel
from geoselect.rank.evaluation import CUT
from geoselect.rank.gated import GatedRanker
from geoselect.ranking import Known, best, chunks
from pipelines.render.blocks import Block, Section, Table
from pipelines.tasks.contract import Evidence
from pipelines.tasks.rank.data import SCHEMA
from pipelines.tasks.rank.jury import load_model
from pipelines.tasks.retrieval import spaces_report
from pipelines.tasks.retrieval.coded import Coded
from pipelines.tasks.retrieval.curvature import training_edges

_BANDS, _TOP_ITEMS, _MOST_USERS = 5, 10, 2000


class RankReporter:
    traits = staticmethod(spaces_report.pool_traits)

    def sections(self, evidence: Evidence) -> Sequence[Section]:
        if (kept := evidence.kept) is None:
            return []
        data, model = Coded.of_model(kept.model, SCHEMA), load_model(kept.model, kept.settings)
        recommended = Section("What is recommended", [_by_popularity(model, data, kept.settings.cutoff or CUT)])
        if not isinstance(model, RankJury):
            return [recommended, *self._geometry(model, data)]
        expert = next((each for each in model.experts if isinstance(each, GatedRanker)), model.best)
        first, *rest = self._geometry(expert, data)
        spaces = Section(first.title, [f"Of the expert {expert.settings.title}.", *first.blocks])
        return [_jury(model, data), recommended, spaces, *rest]

    def _geometry(self, model: RankModel, data: Coded) -> Sequence[Section]:
        train, edges = data.trained, training_edges(data)
        blocks = spaces_report.curvature_blocks(edges, "the graph of users and their training items")
        curvature = Section(spaces_report.CURVATURE_TITLE, blocks)
        if not isinstance(model, GatedRanker):
            return [spaces_report.no_spaces(model.settings.model), curvature]
        choices = spaces_report.Choices(model.pool, lambda rows: model.chosen(*rows.T), train, "training pairs")
        spaces = choices.spaces_section(
            spaces_report.spaces_table(model.pool, model.curvatures(), model.settings.curvature)
        )
        if not choices.gated:
            return [spaces, curvature]

        def name(node: int) -> str:
            return (data.ids["users"][node] if node < model.users else data.ids["items"][node - model.users]).as_py()

        arrows = "An arrow leads from a user to an item, in the colour of the spaces that score the pair."
        chosen = [choices.overall(), _by_activity(data, choices), _by_item(data, choices)]
        section = Section(spaces_report.CHOICES_TITLE, [*chosen, *choices.subgraph(train, edges, name, arrows)])
        return [spaces, section, curvature]


def _jury(jury: RankJury, data: Coded) -> Section:
    blocks: list[Block] = [jury.note] if jury.note else []
    if len(data.splits["valid"]):
        (own, each), rows = jury.validation(), []
        activity = np.bincount(data.splits["train"][:, 0], minlength=jury.users)[own.users]
        titles = [f"{number}: {expert.settings.title}" for number, expert in enumerate(jury.experts, 1)]
        for inside in _bands(activity, activity):
            cells = zip(["jury", *titles], [own, *each], strict=True)
            maps = {title: f"{found.by_user['map'][inside].mean():.3f}" for title, found in cells}
            rows.append({"items of a user": _span(activity[inside]), "users": int(inside.sum()), **maps})
        blocks.append(Table("Validation MAP, by the users' activity", rows, "The jury's is cross-fitted."))
    if len(jury.reliability):
        names = ("share of the shortlists", "probability given", "share in the valid split")
        bins = [{name: f"{x:.3f}" for name, x in zip(names, row, strict=True)} for row in jury.reliability]
        blocks.append(Table("Reliability of the probability", bins, "Where the last two agree, it means what it says."))
    return Section("The jury", blocks)


def _bands(counts: np.ndarray, sample: np.ndarray) -> list[np.ndarray]:
    """Which of the counts lie in each fifth of the sample."""
    bands = np.digitize(counts, np.quantile(sample, np.arange(1, _BANDS) / _BANDS), right=True)
    return [bands == band for band in np.unique(bands)]


def _by_popularity(model: RankModel, data: Coded, cutoff: int) -> Table:
    """Bands of items that each hold a fifth of the training pairs, and their share of some users' top lists."""
    active, popularity, known = np.flatnonzero(data.seen("users")), data.seen("items"), Known(*data.known().T)
    users, shown = active[:: -(-len(active) // _MOST_USERS)], np.zeros(model.items)
    for piece in chunks(len(users), model.items, None):
        known.hide(scores := model.scores(users[piece]), users[piece])
        top = best(scores, cutoff)[0]
        np.add.at(shown, top[top >= 0], 1)
    rows = []
    for inside in _bands(popularity, popularity[data.trained[:, 1]])[::-1]:
        rows.append(
            {
                "users of an item": _span(popularity[inside]),
                "items": int(inside.sum()),
                "of training pairs": f"{popularity[inside].sum() / popularity.sum():.0%}",
                "of recommendations": f"{shown[inside].sum() / max(1, shown.sum()):.0%}",
                "items recommended": f"{(shown[inside] > 0).mean():.0%}",
            }
        )
    return Table(f"The top {cutoff} of {len(users):,} users, by the items' popularity", rows)


def _span(counts: np.ndarray) -> str:
    return f"{counts.min():,}" + f" to {counts.max():,}" * bool(np.ptp(counts))


def _by_activity(data: Coded, choices: spaces_report.Choices) -> Table:
    train, activity, rows = data.trained, data.seen("users"), []
    limits = np.quantile(activity[activity > 0], np.arange(1, _BANDS) / _BANDS)
    bands = np.where(activity > 0, np.digitize(activity, limits, right=True), -1)
    for band in np.unique(bands[bands >= 0]):
        own, cells = activity[bands == band], choices.cells(train[bands[train[:, 0]] == band])
        rows.append({"items of a user": _span(own), "users": len(own), **cells})
    return Table("By the users' activity", rows)


def _by_item(data: Coded, choices: spaces_report.Choices) -> Table:
    train, popularity = data.trained, data.seen("items")
    rows = [
        {"item": data.ids["items"][item].as_py(), "users": int(popularity[item])}
        | choices.cells(train[train[:, 1] == item])
        for item in np.argsort(-popularity, kind="stable")[:_TOP_ITEMS].tolist()
        if popularity[item]
    ]
    return Table("For the most popular items", rows)
