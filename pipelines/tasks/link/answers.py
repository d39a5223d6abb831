"""A saved link model's figures and tables, under the user's ids."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np

from geoselect import LinkEvaluation, evaluate_links
from geoselect.link.evaluation import summarise
from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.progress import counted
from pipelines.base.storage import Location
from pipelines.data.coding import rows_among
from pipelines.tasks import answering
from pipelines.tasks.contract import Evaluation, Export, Marked, Request
from pipelines.tasks.link.auditing import Auditing
from pipelines.tasks.link.cold import by_history
from pipelines.tasks.link.data import graph_of
from pipelines.tasks.link.export import export_links
from pipelines.tasks.link.marks import link_marks
from pipelines.tasks.link.other_graph import read_graph
from pipelines.tasks.link.reading import read_false_triples
from pipelines.tasks.retrieval.coded import SPLITS, Coded


class LinkAnswers(Auditing):
    def evaluate(self, split: str) -> Marked:
        """A jury's judge learned on the valid split, so its ranks there are the cross-fitted ones."""
        if (earlier := self._before(split)) is not self:
            return earlier.evaluate(split)
        (triples, known), alone = self._held_out(split), None
        if not self.explains:
            result = evaluate_links(self._model, triples, known)
        elif split == "valid":
            result, experts = self._jury.validation()
            alone = experts[self._jury.experts.index(self._jury.best)]
        else:
            result, alone = (evaluate_links(each, triples, known) for each in (self._jury, self._jury.best))
        beside: dict[str, answering.Breakdown] = {}
        if alone is not None:
            title = self._jury.best.settings.title
            beside["best_single_model"] = [{"group": title, "count": 2 * len(alone.triples), **alone.metrics}]
        if rows := by_history(result, self._data, split):
            beside["history"] = rows
        marks = partial(link_marks, result, self._data)
        return Marked(
            split, result.metrics, beside | self._breakdowns(result, self._data), self._notes(Request()), marks=marks
        )

    def evaluate_on(self, folder: Location, split: str) -> Marked:
        from geoselect.retrieval.link.inductive import InductiveReranker

        if not self.explains:
            raise answering.needs_a_jury("--on")
        other, notes = read_graph(folder, split, self._data.ids["relations"], self._settings)
        with answering.refusals():
            scorer = InductiveReranker(self._before("valid")._jury).on(graph_of(other))
        result = evaluate_links(scorer, other.splits[split], other.joined(SPLITS))
        marks = partial(link_marks, result, other)
        return Marked(split, result.metrics, self._breakdowns(result, other), notes, marks=marks)

    @staticmethod
    def _breakdowns(result: LinkEvaluation, data: Coded) -> dict[str, answering.Breakdown]:
        triples, ranks = result.triples, np.concatenate([result.tail_ranks, result.head_ranks])
        answers = np.concatenate([triples[:, 2], triples[:, 0]])

        def figures(members: np.ndarray) -> Mapping[str, float]:
            return summarise(ranks[members])

        relations = data.ids["relations"].to_pylist()
        return {
            "direction": answering.breakdown(np.repeat([0, 1], len(triples)), ("tail", "head"), figures),
            "relation": answering.breakdown(np.tile(triples[:, 1], 2), relations, figures),
            "entity_frequency": answering.by_frequency(data.seen("entities")[answers], figures),
        }

    def classify(self, split: str, negatives: Location) -> Evaluation:
        from geoselect.retrieval.link.classifier import classify

        if not self.explains:
            raise answering.needs_a_jury("--negatives")
        if (earlier := self._before(split)) is not self:
            return earlier.classify(split, negatives)
        (true, _), (false, notes) = self._held_out(split), read_false_triples(negatives, self._data, self._settings)
        if not self._jury.classifies:
            raise UserError(
                "This jury had too little validation data for a probability; train with a larger valid split."
            )
        if held := int(np.any([rows_among(false, self._data.splits[s], self._data.sizes) for s in SPLITS], 0).sum()):
            notes.append(
                f"{storage.show(negatives)}: {counted(held, 'triple is', 'triples are')} true in the run's data."
            )
        if split == "valid":
            notes.append("The probability was fitted on the valid split, which flatters accuracy, f1 and calibration.")
        cold = [self._jury.dataset.cold[triples[:, ::2]].any(1) for triples in (true, false)]
        if left_out := int(sum(map(np.sum, cold))):
            notes.append(f"{counted(left_out, 'triple has', 'triples have')} a cold entity, and so no score to count.")
        true, false = true[~cold[0]], false[~cold[1]]
        return Evaluation(split, classify(*map(self._jury.fact_scores, (true, false))), notes=notes)

    def export(self) -> Export:
        if self.explains:
            from pipelines.tasks.link.jury_export import export_jury

            return export_jury(self._jury, self._data)
        return export_links(self._model, self._data)
