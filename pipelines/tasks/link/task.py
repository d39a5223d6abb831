"""Link prediction behind the pipeline's interface."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import geoselect
from geoselect.spec import GraphSize
from pipelines.base.settings import Value
from pipelines.base.storage import Location
from pipelines.data.reading import list_files, side_file
from pipelines.tasks.contract import Answers, Combining, Metrics, Reporter, SavedModel, Summary, Trained, Worker
from pipelines.tasks.link.data import SCHEMA, code_graph, graph_of
from pipelines.tasks.link.demo import write_demo_graph
from pipelines.tasks.link.kinds import type_codes, with_types
from pipelines.tasks.link.reading import open_splits
from pipelines.tasks.link.settings import GraphSettings, Settings
from pipelines.tasks.own import require_loaded
from pipelines.tasks.retrieval import refitting, schemes
from pipelines.tasks.retrieval.coded import SPLITS, Coded
from pipelines.tasks.retrieval.task import RetrievalTask

BYTES_PER_TRAINED, DISK_PER_TRIPLE = 134, 76
"""A triple while it is trained on; and as read, as refitted, as dealt and as saved."""


class LinkTask(RetrievalTask):
    name = "link"
    settings = Settings
    data_settings = frozenset(GraphSettings.model_fields)
    metrics: Sequence[str] = ("mrr", "hits_1", "hits_3", "hits_10")
    schema = SCHEMA
    open, code = staticmethod(open_splits), staticmethod(code_graph)

    def check(self, settings: Settings, summary: Summary) -> None:
        require_loaded(settings, "LinkModule")
        self.require_content(settings, summary)
        schemes.check(settings, load_of(settings, summary.counts["entities"], summary.counts["train"]))

    def accepted(self, given: Mapping[str, Value]) -> dict[str, Value]:
        is_jury = self.is_ensemble(given.get("model"))
        return super().accepted({name: value for name, value in given.items() if name != "false_triples" or is_jury})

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
        load = load_of(settings, *graph.size)
        if count := schemes.partitions_for(settings, load, worker):
            from geoselect.link.partitioned import PartitionedLinks

            return PartitionedLinks(graph, settings, count, **where)
        return geoselect.LinkTraining(graph, settings, **where)

    def single(self, arrays: Mapping[str, np.ndarray], settings: Settings) -> geoselect.LinkScorer:
        return geoselect.LinkModel.from_arrays(arrays, settings)

    def tested(self, model: geoselect.LinkScorer, data: Coded) -> Metrics:
        return geoselect.evaluate_links(model, data.splits["test"], data.filtering("test")).metrics

    def before(self, parent: Trained, whole: Coded) -> Metrics:
        from geoselect.link.growing import PaddedModel
        from pipelines.tasks.link.facts import load_model

        model = PaddedModel(load_model(refitting.as_tested(parent, SCHEMA), parent.settings), *whole.sizes[:2])
        return geoselect.evaluate_links(model, whole.splits["test"], whole.joined(SPLITS[:2])).metrics

    def size(self, summary: Summary) -> GraphSize:
        return GraphSize(summary.counts["entities"] - summary.counts["unseen_entities"], summary.counts["train"])

    def ensemble_files(self, data: Location | None, settings: Settings) -> Mapping[str, Location]:
        named = settings.false_triples
        return {"false_triples": side_file(data, named, "false_triples")} if named else {}

    def combining(self) -> Combining:
        from pipelines.tasks.link.jury import LinkJuries

        return LinkJuries(self)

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
    # In partitions, the earlier stages lie in files.
    worked = BYTES_PER_TRAINED * triples + refitting.earlier_bytes(settings, entities * width)
    obstacle, disk = schemes.obstacle(settings), DISK_PER_TRIPLE * triples
    return schemes.Load("entities", (entities,), width, settings.optimiser, 0, worked, obstacle, disk=disk)
