"""The link task's part of a report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from geoselect import Jury, LinkModel
from geoselect.curvature import estimate_curvature
from geoselect.link.graph import both_directions
from pipelines.render.blocks import Block, Section, Table
from pipelines.tasks.contract import Evidence
from pipelines.tasks.link.data import SCHEMA
from pipelines.tasks.link.facts import load_model, wording
from pipelines.tasks.link.jury_report import BY_RELATION, gains, reliability
from pipelines.tasks.retrieval import spaces_report
from pipelines.tasks.retrieval.coded import Coded
from pipelines.tasks.retrieval.curvature import training_edges

_FIRST_RELATIONS, _MOST_RELATIONS = 15, 300
_ANCHORS = 40
"""For each relation's own graph."""

Relations = Mapping[int, np.ndarray]
"""The commonest relations' training triples."""


class LinkReporter:
    traits = staticmethod(spaces_report.pool_traits)

    def sections(self, evidence: Evidence) -> Sequence[Section]:
        if (kept := evidence.kept) is None:
            return []
        data, model = Coded.of_model(kept.model, SCHEMA), load_model(kept.model, kept.settings)
        train, counts = data.trained, data.seen("relations")
        commonest = np.argsort(-counts, kind="stable")[:_MOST_RELATIONS].tolist()
        relations = {code: train[train[:, 1] == code] for code in commonest if counts[code]}
        sections = []
        if isinstance(model, Jury):
            sections.append(_jury(model, data, relations))
            model = next((each for each in model.experts if isinstance(each, LinkModel)), model.experts[0])
        own = (
            _spaces(model, data, relations)
            if isinstance(model, LinkModel)
            else [spaces_report.no_spaces(model.settings.model)]
        )
        if sections:
            own[0] = Section(own[0].title, [f"Of the expert {model.settings.title}.", *own[0].blocks])
        return [*sections, *own, _curvature(data, relations)]


def _jury(jury: Jury, data: Coded, relations: Relations) -> Section:
    blocks: list[Block] = [jury.note] if jury.note else []
    if len(jury.graph.valid):
        found = gains(jury, wording(data.ids))
        cells = {code: found[code] for code in relations if code in found}
        blocks += _by_relation("What the data chose, by relation", BY_RELATION, data, cells)
    return Section("The jury", [*blocks, reliability(jury)])


def _spaces(model: LinkModel, data: Coded, relations: Relations) -> list[Section]:
    train, count, curvatures = data.trained, len(data.ids["relations"]), model.curvatures()
    choices = spaces_report.Choices(
        model.pool, lambda rows: model.chosen(rows[:, 0], rows[:, 1]), both_directions(train, count), "training queries"
    )
    learned: list[Block] = []
    if np.ptp(curvatures, 0).any():
        names, means = spaces_report.space_names(model.pool), curvatures.reshape(2, count, -1).mean(0).tolist()
        cells = {code: {n: c for n, c in zip(names, means[code], strict=True) if c} for code in relations}
        learned = _by_relation("Learned curvatures by relation", "The mean of the two directions.", data, cells)
    spaces = choices.spaces_section(
        spaces_report.spaces_table(model.pool, curvatures, model.settings.curvature), *learned
    )
    if not choices.gated:
        return [spaces]
    chosen = {code: choices.cells(both_directions(triples, count)) for code, triples in relations.items()}
    arrows = "An arrow leads from a head to a tail, in the colour of the spaces chosen for (head, relation, ?)."
    blocks = [
        choices.overall(),
        *_by_relation("By relation", "Each triple makes two queries, one for either end.", data, chosen),
        *choices.subgraph(train, training_edges(data), lambda node: data.ids["entities"][node].as_py(), arrows),
    ]
    return [spaces, Section(spaces_report.CHOICES_TITLE, blocks)]


def _curvature(data: Coded, relations: Relations) -> Section:
    blocks = spaces_report.curvature_blocks(training_edges(data), "the training triples, without their directions")
    if len(relations) > 1:
        cells = {
            code: spaces_report.curvature_cells(estimate_curvature(triples[:, ::2], anchors=_ANCHORS))
            for code, triples in relations.items()
        }
        caption = "Of each relation's own graph. There is none where no entity has two neighbours."
        blocks += _by_relation("By relation", caption, data, cells)
    return Section(spaces_report.CURVATURE_TITLE, blocks)


def _by_relation(title: str, caption: str, data: Coded, cells: Mapping[int, Mapping[str, object]]) -> list[Block]:
    names, counts = data.ids["relations"], data.seen("relations")
    rows = [{"relation": names[code].as_py(), "triples": int(counts[code]), **own} for code, own in cells.items()]
    blocks: list[Block] = [Table(title, rows[:_FIRST_RELATIONS], caption)]
    if rest := rows[_FIRST_RELATIONS:]:
        blocks.append(Table(f"The next {len(rest):,} of {len(names):,} relations", rest, folded=True))
    return blocks
