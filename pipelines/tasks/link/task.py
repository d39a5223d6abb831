"""Link prediction behind the pipeline's interface."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import geoselect
from geoselect.link.recipes import JURY_SETTINGS, expert_values, suited_values
from pipelines.base.settings import Value
from pipelines.base.storage import Location
from pipelines.data.reading import list_files, side_file
from pipelines.tasks import combining, gated, refitting, schemes
from pipelines.tasks.coded import SPLITS, Coded
from pipelines.tasks.contract import Answers, Fitting, Metrics, Reporter, SavedModel, Summary, Trained, Worker
from pipelines.tasks.link.data import SCHEMA, code_graph, graph_of, open_splits
from pipelines.tasks.link.demo import write_demo_graph
from pipelines.tasks.link.kinds import type_codes, with_types
from pipelines.tasks.link.settings import GraphSettings, Settings
from pipelines.tasks.link.space import suggest
from pipelines.tasks.own import require_loaded

if TYPE_CHECKING:
    import optuna


BYTES_PER_TRIPLE, BYTES_PER_TRAINED = 36, 110
"""A triple's codes, with their copy for the saved model; and what it adds while it is trained on."""


class LinkTask(gated.GatedTask):
    name = "link"
    settings = Settings
    data_settings = frozenset(GraphSettings.model_fields)
    metrics: Sequence[str] = ("mrr", "hits_1", "hits_3", "hits_10")
    jury_settings = JURY_SETTINGS - {"experts"} | {"seed", "false_triples"}
    schema = SCHEMA
    open, code = staticmethod(open_splits), staticmethod(code_graph)

    def check(self, settings: Settings, summary: Summary) -> None:
        require_loaded(settings, "LinkModule")
        schemes.check(settings, load_of(settings, summary.counts["entities"], summary.counts["train"]))

    def inputs(self, data: Location, settings: Settings) -> Sequence[Location]:
        types = list_files(side_file(data, settings.types, "types")) if settings.types else []
        return [*super().inputs(data, settings), *types]

    def completed(self, coded: Coded, summary: Summary, data: Location, settings: Settings) -> tuple[Coded, Summary]:
        if not settings.types:
            return coded, summary
        coded, warnings = with_types(coded, side_file(data, settings.types, "types"), settings.encoding)
        counts = {**summary.counts, "types": len(np.unique(type_codes(coded)[:, 1]))}
        return coded, Summary(counts, summary.notes, [*summary.warnings, *warnings])

    def begin(self, data: Coded, settings: Settings, worker: Worker) -> Any:
        graph, where = graph_of(data), dict[str, Any](device=worker.device, distributed=worker.count > 1)
        load = load_of(settings, graph._seen_entities, len(graph.train))
        if count := schemes.partitions_for(settings, load, worker):
            from geoselect.link.partitioned import PartitionedLinks

            return PartitionedLinks(graph, settings, count, folder=schemes.scratch_folder(), **where)
        return geoselect.LinkTraining(graph, settings, **where)

    def rehearse(self) -> None:
        triples = np.array([[0, 0, 1]])
        geoselect.evaluate_links(geoselect.LinkModel(2, 1, geoselect.LinkSettings(pool="E2")), triples, triples)
        # A baseline needs the optimiser's kernel, and not the fused step's.
        settings = geoselect.LinkSettings(model="transe", pool="E2", epochs=1)
        geoselect.LinkTraining(geoselect.Graph(2, 1, triples, triples[:0]), settings).fit()

    def single(self, arrays: Mapping[str, np.ndarray], settings: Settings) -> geoselect.LinkScorer:
        return geoselect.LinkModel.from_arrays(arrays, settings)

    def evaluator(self, settings: Settings) -> refitting.Evaluate:
        return geoselect.evaluate_links

    def before(self, parent: Trained, whole: Coded) -> Metrics:
        from geoselect.link.growing import Outgrown
        from pipelines.tasks.link.facts import load_model

        model = Outgrown(load_model(refitting.as_tested(parent), parent.settings), *whole.sizes[:2])
        return geoselect.evaluate_links(model, whole.splits["test"], whole.joined(SPLITS[:2])).metrics

    def suggest(self, trial: optuna.Trial, fixed: Mapping[str, Value], summary: Summary) -> dict[str, Value]:
        return suggest(trial, fixed, *_size(summary))

    def suited(self, given: Mapping[str, Value], summary: Summary) -> Mapping[str, Value]:
        return {**given, **suited_values(_of_the_model(given), *_size(summary))}

    def experts(self, given: Mapping[str, Value], summary: Summary) -> Sequence[Mapping[str, Value]]:
        reading = {
            name: value for name, value in given.items() if name in {"refit", *schemes.NAMES, *self.data_settings}
        }
        return [reading | own for own in expert_values(_of_the_model(given), *_size(summary))]

    def check_jury(self, settings: Settings, experts: Sequence[Settings], summary: Summary) -> None:
        from pipelines.tasks.link.jury import check_size

        require_loaded(settings, "LinkModule")
        check_size(settings, experts, summary.counts)

    def jury_files(self, data: Location | None, settings: Settings) -> Mapping[str, Location]:
        named = settings.false_triples
        return {"false_triples": side_file(data, named, "false_triples")} if named else {}

    def members(self, jury: Trained) -> Sequence[Trained]:
        from geoselect.jury.link import stored_experts

        return refitting.members(jury, Coded.of_model(jury.model, SCHEMA), stored_experts, self.data_settings)

    def common_data(self, models: Mapping[str, Trained]) -> Coded:
        return combining.common_data(models, SCHEMA, self.data_settings)

    def fitting(
        self, data: Coded, settings: Settings, files: Mapping[str, Location], earlier: Sequence[Trained]
    ) -> Fitting:
        from pipelines.tasks.link.jury import LinkFitting

        return LinkFitting(data, settings, files.get("false_triples"), earlier)

    def demo(self, folder: Path) -> tuple[Path, dict[str, Value]]:
        return write_demo_graph(folder), {"epochs": 20, "batch_size": 250, "valid_every": 4, "lr_decay": 1.0}

    def answers(self, model: SavedModel, settings: Settings) -> Answers:
        from pipelines.tasks.link.answers import LinkAnswers

        return LinkAnswers(model, settings)

    def reporter(self) -> Reporter:
        from pipelines.tasks.link.report import LinkReporter

        return LinkReporter()


def load_of(settings: Settings, entities: int, triples: int) -> schemes.Load:
    width = geoselect.Pool.parse(settings.pool).dimensions
    held = BYTES_PER_TRIPLE * triples + refitting.earlier_bytes(settings, entities * width)
    worked, obstacle = BYTES_PER_TRAINED * triples, schemes.obstacle(settings)
    return schemes.Load("entities", (entities,), width, settings.optimiser, held, worked, obstacle)


def _size(summary: Summary) -> tuple[int, int]:
    """The training graph's entities and triples."""
    return summary.counts["entities"] - summary.counts["unseen_entities"], summary.counts["train"]


def _of_the_model(given: Mapping[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in given.items() if name in geoselect.LinkSettings.model_fields}
