"""Item ranking behind the pipeline's interface."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import geoselect
from geoselect.rank.settings import CUT_METRICS, METRICS
from geoselect.spec import LogSize
from pipelines.base.errors import UserError
from pipelines.base.settings import Value
from pipelines.tasks.contract import Answers, Combining, Metrics, Reporter, SavedModel, Summary, Trained, Worker
from pipelines.tasks.own import require_loaded
from pipelines.tasks.rank.data import SCHEMA, code_interactions, interactions
from pipelines.tasks.rank.demo import write_demo_interactions
from pipelines.tasks.rank.memory import check_fits, load_of
from pipelines.tasks.rank.reading import open_splits
from pipelines.tasks.rank.settings import InteractionSettings, Settings
from pipelines.tasks.retrieval import refitting, schemes
from pipelines.tasks.retrieval.coded import Coded
from pipelines.tasks.retrieval.task import RetrievalTask

if TYPE_CHECKING:
    import optuna


class RankTask(RetrievalTask):
    name = "rank"
    settings = Settings
    data_settings = frozenset(InteractionSettings.model_fields)
    metrics: Sequence[str] = METRICS + CUT_METRICS
    schema = SCHEMA
    open, code = staticmethod(open_splits), staticmethod(code_interactions)

    def check(self, settings: Settings, summary: Summary) -> None:
        require_loaded(settings, "RankModule")
        self.require_content(settings, summary)
        if settings.spec.reads_order and not summary.counts.get("ordered"):
            raise UserError(
                f"model={settings.model} reads the order of events, which this split lacks; give a column of times "
                "and leave split out, or set split=last to take the file's order."
            )
        check_fits(settings, *_sizes(summary))

    def further_experts(self, summary: Summary) -> list[str]:
        return ["transitions", "sequence"] * bool(summary.counts.get("ordered")) + super().further_experts(summary)

    def begin(self, data: Coded, settings: Settings, worker: Worker) -> Any:
        pairs, where = interactions(data), dict[str, Any](device=worker.device, distributed=worker.count > 1)
        if count := schemes.partitions_for(settings, load_of(settings, *pairs.size), worker):
            from geoselect.rank.partitioned import PartitionedRanking

            return PartitionedRanking(pairs, settings, count, **where)
        return geoselect.RankTraining(pairs, settings, **where)

    def single(self, arrays: Mapping[str, np.ndarray], settings: Settings) -> geoselect.RankModel:
        return geoselect.RankModel.from_arrays(arrays, settings)

    def tested(self, model: geoselect.RankModel, data: Coded) -> Metrics:
        from pipelines.tasks.rank.testing import tested

        return tested(model, data).metrics

    def before(self, parent: Trained, whole: Coded) -> Metrics:
        from geoselect.rank.growing import PaddedModel
        from pipelines.tasks.rank.jury import load_model
        from pipelines.tasks.rank.testing import as_asked, ranked

        tested = refitting.as_tested(parent, SCHEMA)
        old = Coded.of_model(tested, SCHEMA)
        model = as_asked(load_model(tested, parent.settings), old, "test")
        grown = PaddedModel(model, whole.sizes[0], whole.sizes[1], old.seen("items"))
        refit = parent.settings.refit
        test = refitting.stage_data(whole, refit)[refitting.measuring_stage(refit, "test")].measured("test")
        return ranked(grown, whole, test, "test", parent.settings.cutoff).metrics

    def size(self, summary: Summary) -> LogSize:
        users, items, pairs = _sizes(summary)
        counts = summary.counts
        return LogSize(users - counts.get("unseen_users", 0), items - counts.get("unseen_items", 0), pairs)

    def plan(self, given: Mapping[str, Value], summary: Summary) -> list[dict[str, Value]]:
        return super().plan(_without_smoothing(given) | dict(given), summary)

    def suggest(self, trial: optuna.Trial, fixed: Mapping[str, Value], summary: Summary) -> dict[str, Value]:
        needed = _without_smoothing(fixed)
        return needed | super().suggest(trial, {**needed, **fixed}, summary)

    def combining(self) -> Combining:
        from pipelines.tasks.rank.jury import RankJuries

        return RankJuries(self)

    def demo(self, folder: Path) -> tuple[Path, dict[str, Value]]:
        return write_demo_interactions(folder), {"epochs": 12, "valid_every": 3}

    def answers(self, model: SavedModel, settings: Settings) -> Answers:
        from pipelines.tasks.rank.answers import RankAnswers

        return RankAnswers(model, settings)

    def reporter(self) -> Reporter:
        from pipelines.tasks.rank.report import RankReporter

        return RankReporter()


def _sizes(summary: Summary) -> tuple[int, int, int]:
    return summary.counts["users"], summary.counts["items"], summary.counts["train"]


def _without_smoothing(given: Mapping[str, Value]) -> dict[str, Value]:
    """What partitions need, since a step of smoothing reads the whole graph."""
    is_parted = given.get("scheme") == "partitions" or given.get("partitions")
    return {"smoothing": 0} if is_parted and "smoothing" not in given else {}
