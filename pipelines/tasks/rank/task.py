"""Item ranking behind the pipeline's interface."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import geoselect
from geoselect.rank.settings import EASE_MAX_ITEMS
from pipelines.base.errors import UserError
from pipelines.base.settings import Value
from pipelines.data.coding import BYTES_PER_ROW
from pipelines.tasks import gated
from pipelines.tasks.coded import Coded
from pipelines.tasks.contract import Answers, Reporter, SavedModel, Summary, Training, Worker
from pipelines.tasks.rank.data import SCHEMA, code_interactions, open_splits
from pipelines.tasks.rank.demo import write_demo_interactions
from pipelines.tasks.rank.settings import InteractionSettings, Settings

if TYPE_CHECKING:
    import optuna


class RankTask(gated.GatedTask):
    name = "rank"
    settings = Settings
    data_settings = frozenset(InteractionSettings.model_fields)
    metrics: Sequence[str] = ("map", "precision_10", "recall_10", "ndcg_10")
    schema = SCHEMA
    open, code = staticmethod(open_splits), staticmethod(code_interactions)

    def check(self, settings: Settings, summary: Summary) -> None:
        users, items = summary.counts["users"], summary.counts["items"]
        if settings.model == "ease" and items > EASE_MAX_ITEMS:
            raise UserError(f"model=ease takes at most {EASE_MAX_ITEMS:,} items, not {items:,}; use model=geoselect.")
        if settings.model not in ("ease", "popularity"):
            data_bytes = BYTES_PER_ROW * summary.counts["train"]
            gated.check_memory(users + items, "users and items", settings.pool, data_bytes, "adam")

    def start(self, data: Coded, settings: Settings, worker: Worker) -> Training:
        users, items = data.sizes
        pairs = geoselect.Interactions(users, items, data.splits["train"], data.splits["valid"])
        training = geoselect.RankTraining(pairs, settings, device=worker.device, distributed=worker.count > 1)
        return gated.GatedTraining(training, data, geoselect.evaluate_ranking)

    def suggest(self, trial: optuna.Trial, fixed: Mapping[str, Value], summary: Summary) -> dict[str, Value]:
        model = fixed.get("model", "geoselect")
        if model == "popularity":
            return {}
        if model == "ease":
            return gated.suggest_log(trial, fixed, {"reg": (10.0, 5000.0)})
        if model == "als":
            width = {} if "pool" in fixed else {"pool": f"E{trial.suggest_int('factors', 16, 256, log=True)}"}
            return width | gated.suggest_log(trial, fixed, {"reg": (3.0, 150.0), "confidence": (1.0, 10.0)})
        curved = fixed.get("similarity") != "dot"
        drawn = gated.suggest_spaces(trial, fixed, sizes=(20, 32, 64, 100), curvature=(0.1, 4.0), curved=curved)
        if "loss" not in fixed and model != "paper":
            drawn["loss"] = trial.suggest_categorical("loss", ["softmax", "hinge"])
        # Each loss and recipe wants its own step and length, so the ranges lie around its defaults.
        usual = Settings.model_validate({k: v for k, v in {**fixed, **drawn}.items() if k in ("model", "loss")})
        ranges = {"lr": (usual.lr / 4, usual.lr * 3)}
        # A fixed length is the regularisation; a penalty on lengths does something only without one.
        if usual.radius and fixed.get("radius") != 0:
            ranges["radius"] = (usual.radius / 1.6, usual.radius * 1.6)
        elif not fixed.get("radius"):
            ranges["reg"] = (1e-3 if model == "paper" else 1e-4, 1e-1)
        return drawn | gated.suggest_log(trial, fixed, ranges)

    def demo(self, folder: Path) -> tuple[Path, dict[str, Value]]:
        return write_demo_interactions(folder), {"epochs": 12, "valid_every": 3}

    def answers(self, model: SavedModel, settings: Settings) -> Answers:
        from pipelines.tasks.rank.answers import RankAnswers

        return RankAnswers(model, settings)

    def reporter(self) -> Reporter:
        from pipelines.tasks.rank.report import RankReporter

        return RankReporter()
