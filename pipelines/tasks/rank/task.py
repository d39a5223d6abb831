"""Item ranking behind the pipeline's interface."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

import geoselect
from geoselect.rank.recipes import JURY_SETTINGS, expert_values, suited_values
from geoselect.rank.settings import CUT_METRICS, METRICS
from pipelines.base.errors import UserError
from pipelines.base.settings import Value
from pipelines.base.storage import Location
from pipelines.tasks import combining, gated, refitting, schemes
from pipelines.tasks.coded import SPLITS, Coded
from pipelines.tasks.contract import Answers, Fitting, Metrics, Reporter, SavedModel, Summary, Trained, Worker
from pipelines.tasks.own import require_loaded
from pipelines.tasks.rank.data import SCHEMA, code_interactions, interactions, open_splits
from pipelines.tasks.rank.demo import write_demo_interactions
from pipelines.tasks.rank.memory import check_fits, check_jury_fits, load_of
from pipelines.tasks.rank.settings import InteractionSettings, Settings
from pipelines.tasks.rank.space import suggest

if TYPE_CHECKING:
    import optuna


class RankTask(gated.GatedTask):
    name = "rank"
    settings = Settings
    data_settings = frozenset(InteractionSettings.model_fields)
    metrics: Sequence[str] = METRICS + CUT_METRICS
    jury_settings = JURY_SETTINGS - {"experts"} | {"seed", "cutoff"}
    schema = SCHEMA
    open, code = staticmethod(open_splits), staticmethod(code_interactions)

    def check(self, settings: Settings, summary: Summary) -> None:
        require_loaded(settings, "RankModule")
        check_fits(settings, *_sizes(summary))

    def begin(self, data: Coded, settings: Settings, worker: Worker) -> Any:
        pairs, where = interactions(data), dict[str, Any](device=worker.device, distributed=worker.count > 1)
        if count := schemes.partitions_for(settings, load_of(settings, *pairs._sizes), worker):
            from geoselect.rank.partitioned import PartitionedRanking

            return PartitionedRanking(pairs, settings, count, folder=schemes.scratch_folder(), **where)
        return geoselect.RankTraining(pairs, settings, **where)

    def single(self, arrays: Mapping[str, np.ndarray], settings: Settings) -> geoselect.RankModel:
        return geoselect.RankModel.from_arrays(arrays, settings)

    def evaluator(self, settings: Settings) -> refitting.Evaluate:
        return partial(geoselect.evaluate_ranking, cutoff=settings.cutoff)

    def before(self, parent: Trained, whole: Coded) -> Metrics:
        from geoselect.rank.growing import Outgrown
        from pipelines.tasks.rank.jury import load_model

        model, popularity = (
            load_model(refitting.as_tested(parent), parent.settings),
            Coded.of_model(parent.model, SCHEMA).seen("items"),
        )
        grown = Outgrown(model, whole.sizes[0], whole.sizes[1], popularity)
        return self.evaluator(parent.settings)(grown, whole.splits["test"], whole.joined(SPLITS[:2])).metrics

    def update_epochs(self, settings: Settings, summary: Summary) -> int:
        return super().update_epochs(settings, summary) if settings._trains_on else settings.epochs

    def suggest(self, trial: optuna.Trial, fixed: Mapping[str, Value], summary: Summary) -> dict[str, Value]:
        values = self.suited({**fixed, **suggest(trial, fixed, _trained_sizes(summary))}, summary)
        return {name: value for name, value in values.items() if name not in fixed}

    def suited(self, given: Mapping[str, Value], summary: Summary) -> Mapping[str, Value]:
        if given.get("scheme") == "partitions" or given.get("partitions"):
            given = {"smoothing": 0, **given}
        try:
            return {**given, **suited_values(_of_the_model(given), *_trained_sizes(summary))}
        except ValidationError:
            return given  # The caller words the refusal.

    def experts(self, given: Mapping[str, Value], summary: Summary) -> Sequence[Mapping[str, Value]]:
        shared = {
            name: value for name, value in given.items() if name in {"refit", *schemes.NAMES, *self.data_settings}
        }
        try:
            return [shared | own for own in expert_values(_of_the_model(given), *_trained_sizes(summary))]
        except ValidationError as error:
            raise UserError(
                f"Bad settings for an expert: {error.errors()[0]['msg'].removeprefix('Value error, ')}."
            ) from None

    def check_jury(self, settings: Settings, experts: Sequence[Settings], summary: Summary) -> None:
        require_loaded(settings, "RankModule")
        if settings._asks_for_partitions:
            raise UserError("Not all of a jury's experts can train in partitions; leave scheme and partitions out.")
        check_jury_fits(settings, experts, *_sizes(summary))

    def jury_files(self, data: Location | None, settings: Settings) -> Mapping[str, Location]:
        return {}

    def members(self, jury: Trained) -> Sequence[Trained]:
        from geoselect.jury.items.jury import stored_experts

        return refitting.members(jury, Coded.of_model(jury.model, SCHEMA), stored_experts, self.data_settings)

    def common_data(self, models: Mapping[str, Trained]) -> Coded:
        return combining.common_data(models, SCHEMA, self.data_settings)

    def fitting(
        self, data: Coded, settings: Settings, files: Mapping[str, Location], earlier: Sequence[Trained]
    ) -> Fitting:
        from pipelines.tasks.rank.jury import RankFitting

        return RankFitting(data, settings)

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


def _trained_sizes(summary: Summary) -> tuple[int, int, int]:
    users, items, pairs = _sizes(summary)
    return users - summary.counts.get("unseen_users", 0), items - summary.counts.get("unseen_items", 0), pairs


def _of_the_model(given: Mapping[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in given.items() if name in geoselect.RankSettings.model_fields}
