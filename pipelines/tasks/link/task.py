"""Link prediction behind the pipeline's interface."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import geoselect
from geoselect.link.recipes import BASELINES, BY_DISTANCE
from pipelines.base.settings import Value
from pipelines.tasks import gated
from pipelines.tasks.coded import Coded
from pipelines.tasks.contract import Answers, Reporter, SavedModel, Summary, Training, Worker
from pipelines.tasks.link.data import SCHEMA, code_graph, open_splits
from pipelines.tasks.link.demo import write_demo_graph
from pipelines.tasks.link.settings import GraphSettings, Settings

if TYPE_CHECKING:
    import optuna


BYTES_PER_TRIPLE = 280
"""What a training triple adds to the peak of the largest process, as measured at 5 and at 50 million."""
_BASELINE_WIDTHS = (32, 64, 128, 256, 500)
"""Up to the largest pool that a search of the gated model draws."""


def _suggest_baseline(trial: optuna.Trial, fixed: Mapping[str, Value]) -> dict[str, Value]:
    drawn: dict[str, Value] = {}
    if "pool" not in fixed:
        drawn["pool"] = f"E{_BASELINE_WIDTHS[trial.suggest_int('width_step', 0, len(_BASELINE_WIDTHS) - 1)]}"
    if "loss" not in fixed:
        drawn["loss"] = trial.suggest_categorical("loss", ("logistic", "softmax"))
    if fixed["model"] in BY_DISTANCE:
        ranges = {"lr": (5e-4, 2e-2), "scale": (2.0, 24.0)}
    else:
        ranges = {"lr": (2e-3, 5e-2), "reg": (1e-3, 0.3)}
        if "dropout" not in fixed:
            drawn["dropout"] = trial.suggest_float("dropout", 0.0, 0.5, step=0.1)
        if "relation_loss" not in fixed:
            drawn["relation_loss"] = trial.suggest_float("relation_loss", 0.0, 1.0, step=0.25)
    if {**fixed, **drawn}["loss"] == "logistic":
        ranges["adversarial"] = (0.25, 4.0)
    return drawn | gated.suggest_log(trial, fixed, ranges)


class LinkTask(gated.GatedTask):
    name = "link"
    settings = Settings
    data_settings = frozenset(GraphSettings.model_fields)
    metrics: Sequence[str] = ("mrr", "hits_1", "hits_3", "hits_10")
    schema = SCHEMA
    open, code = staticmethod(open_splits), staticmethod(code_graph)

    def check(self, settings: Settings, summary: Summary) -> None:
        data_bytes = BYTES_PER_TRIPLE * summary.counts["train"]
        gated.check_memory(summary.counts["entities"], "entities", settings.pool, data_bytes, settings.optimiser)

    def start(self, data: Coded, settings: Settings, worker: Worker) -> Training:
        entities, relations, _ = data.sizes
        graph = geoselect.Graph(entities, relations, data.splits["train"], data.splits["valid"])
        training = geoselect.LinkTraining(graph, settings, device=worker.device, distributed=worker.count > 1)
        return gated.GatedTraining(training, data, geoselect.evaluate_links)

    def suggest(self, trial: optuna.Trial, fixed: Mapping[str, Value], summary: Summary) -> dict[str, Value]:
        drawn: dict[str, Value] = {}
        if "hard_negatives" not in fixed and fixed.get("model") != "paper":
            drawn["hard_negatives"] = trial.suggest_int("hard_negatives", 0, 8, step=4)
        if fixed.get("model") in BASELINES:
            return drawn | _suggest_baseline(trial, fixed)
        drawn |= gated.suggest_spaces(trial, fixed, sizes=(16, 32, 64, 100), curvature=(0.03, 2.0))
        return drawn | gated.suggest_log(trial, fixed, {"lr": (2e-3, 1.5e-2), "scale": (1.0, 10.0)})

    def demo(self, folder: Path) -> tuple[Path, dict[str, Value]]:
        return write_demo_graph(folder), {"epochs": 20, "batch_size": 250, "valid_every": 4, "lr_decay": 1.0}

    def answers(self, model: SavedModel, settings: Settings) -> Answers:
        from pipelines.tasks.link.answers import LinkAnswers

        return LinkAnswers(model, settings)

    def reporter(self) -> Reporter:
        from pipelines.tasks.link.report import LinkReporter

        return LinkReporter()
