"""Tensor factorisation behind the pipeline's interface. Imports wait until they are needed: numba takes a second."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.settings import Value, defaults, resolve
from pipelines.base.storage import Location
from pipelines.tasks.contract import (
    Answers,
    Extending,
    ModelSpec,
    Reporter,
    SavedModel,
    Summary,
    Task,
    Training,
    Worker,
)
from pipelines.tasks.tensor.settings import COMPLETION, TensorData, TensorSettings
from swift.registry import SPECS, UNTUNED, WEIGHTS

if TYPE_CHECKING:
    import optuna

    from pipelines.tasks.tensor.advice import Advice
    from pipelines.tasks.tensor.shards import Shard


class TensorTask(Task):
    name = "tensor"
    settings: type[BaseModel] = TensorSettings
    data_settings = frozenset(TensorData.model_fields)
    metrics: Sequence[str] = (
        "accuracy",
        "pr_auc",
        "auc",
        "rmse",
        "mae",
        "skill",
        "coverage",
        "means_rmse",
        "means_mae",
    )
    models: Mapping[str, ModelSpec] = SPECS | {COMPLETION.name: COMPLETION}

    def objective(self, summary: Summary) -> str:
        from pipelines.tasks.tensor.scoring import objective_name

        return objective_name(summary.counts["classes"], summary.counts.get("by_error", False))

    def inputs(self, data: Location, settings: TensorSettings) -> Sequence[Location]:
        from pipelines.tasks.tensor.sources import input_files

        return input_files(data, settings)

    def inspect(self, data: Location, settings: TensorSettings) -> Summary:
        from pipelines.tasks.tensor.advice import idle_costs
        from pipelines.tasks.tensor.planning import make_outline

        outline, tensors, summary = make_outline(data, settings)
        return replace(summary, warnings=[*summary.warnings, *idle_costs(outline, tensors[-1], settings, summary)])

    def accepted(self, given: Mapping[str, Value]) -> dict[str, Value]:
        model = str(given.get("model", "swift"))
        return {name: value for name, value in given.items() if model in (_owners(name) or [model])}

    def plan(self, given: Mapping[str, Value], summary: Summary) -> list[dict[str, Value]]:
        from pipelines.tasks.tensor.gaps import PLENTIFUL

        asks_for_swift = any(map(_owners, given)) or given.get("context") or given.get("features")
        if summary.counts.get("full", 0) >= PLENTIFUL and not asks_for_swift:
            given = {"model": COMPLETION.name, **given}
        accepted, model = self.accepted(given), resolve(self, given).model
        if given.keys() >= self.settings.model_fields.keys():
            return [dict(given)]  # A stored trial's settings are no user's choice.
        for name, value in given.items():
            if name not in accepted and value != defaults(self)[name]:
                raise UserError(f"model={model} has no {name}; it is a setting of {', '.join(_owners(name))}.")
        has_vectors = given.get("context") or given.get("features")
        learned = {"cost": _with_files(summary, "embeddings", "none")} if has_vectors else _along_lines(summary)
        return [self.accepted({**UNTUNED, **learned, **accepted})]

    def compare_ranks(self, data: Location, given: Mapping[str, Value], ranks: Sequence[int]) -> Advice:
        """Of these ranks, or of the usual ones if there are none. No test data is used."""
        from pipelines.tasks.tensor.advice import rank_advice
        from pipelines.tasks.tensor.planning import check, make_outline

        outline, tensors, summary = make_outline(data, resolve(self, given))
        check(settings := resolve(self, self.plan(given, summary)[0]), summary)
        return rank_advice(outline, tensors[-1], settings, ranks)

    def prepare(self, data: Location, settings: TensorSettings, out: Location) -> Summary:
        from pipelines.tasks.tensor.planning import plan
        from pipelines.tasks.tensor.shards import write_shards

        outline, views, summary = plan(data, settings, scratch := storage.child(out, "scratch"))
        write_shards(outline, views, summary.counts["nnz"], out)
        storage.remove(scratch)
        return summary

    def check(self, settings: TensorSettings, summary: Summary) -> None:
        from pipelines.tasks.tensor.planning import check

        check(settings, summary)

    def load(self, prepared: Location, worker: Worker) -> Shard:
        from pipelines.tasks.tensor.planning import user_errors
        from pipelines.tasks.tensor.shards import read_shard

        with user_errors():
            return read_shard(prepared, worker)

    def start(self, data: Shard, settings: TensorSettings, worker: Worker) -> Training:
        from pipelines.tasks.tensor.training import TensorTraining

        return TensorTraining(data, settings, worker)

    def suggest(self, trial: optuna.Trial, fixed: Mapping[str, Value], summary: Summary) -> dict[str, Value]:
        counts = summary.counts
        if not counts["classes"] and not counts["held_out"]:
            raise UserError("Nothing is held out, so a search has nothing to compare; raise holdout, or use train.")
        draws: dict[str, Callable[[], Value]] = {"rank": lambda: trial.suggest_int("rank", 2, 64, log=True)}
        if counts["classes"]:
            draws["classifier_c"] = lambda: trial.suggest_float("classifier_c", 0.01, 10, log=True)
        if fixed.get("blur", True):
            draws["blur"] = lambda: trial.suggest_float("blur", 0.15, 3, log=True)
            draws["deblur"] = lambda: trial.suggest_int("deblur", 0, 40, step=10)
        else:
            draws["rho"] = lambda: trial.suggest_float("rho", 2, 64, log=True)
        draws["lam"] = lambda: trial.suggest_float("lam", 0.02, 1, log=True)
        draws["cost"] = lambda: trial.suggest_categorical("cost", _cost_choices(summary))
        for name, weight in WEIGHTS.items():
            draws[name] = partial(trial.suggest_float, name, weight.low, weight.high, log=True)
        owned = self.accepted(dict.fromkeys(draws) | {"model": fixed.get("model", "swift")})
        return {name: draw() for name, draw in draws.items() if name in owned and name not in fixed}

    def answers(self, model: SavedModel, settings: TensorSettings) -> Answers:
        from pipelines.tasks.tensor.answers import TensorAnswers

        return TensorAnswers(model, settings)

    def extending(self) -> Extending:
        from pipelines.tasks.tensor.extending import extended

        return extended

    def reporter(self) -> Reporter:
        from pipelines.tasks.tensor.report import TensorReporter

        return TensorReporter()

    def demo(self, folder: Path) -> tuple[Path, dict[str, Value]]:
        from pipelines.tasks.tensor.demo import write_demo_visits

        return write_demo_visits(folder), {"epochs": 20, "folds": 3}


def _owners(setting: str) -> list[str]:
    """None, for a setting that goes with every model."""
    return [name for name, spec in SPECS.items() if setting in spec.settings]


def _along_lines(summary: Summary) -> dict[str, str]:
    """The samples' cosines are then left out too: they would take two near places for two unrelated ones."""
    lines, modes = summary.counts.get("lines"), range(1, len(summary.counts["shape"]))
    return {"cost": ",".join(["none", *("line" if mode in lines else "cosine" for mode in modes)])} if lines else {}


def _cost_choices(summary: Summary) -> list[str]:
    """Cosines in all modes, in all but the samples', or in none; and the user's files, where there are any."""
    order, files = len(summary.counts["shape"]), summary.counts["largest_costs"]
    choices = ["cosine", ",".join(["none"] + ["cosine"] * (order - 1)), "none"]
    for kind in ("matrix", "embeddings"):
        if any(name.startswith(kind) for name in files):
            choices.append(_with_files(summary, kind, "cosine"))
    return choices


def _with_files(summary: Summary, kind: str, otherwise: str) -> str:
    modes, files = range(len(summary.counts["shape"])), summary.counts["largest_costs"]
    return ",".join(kind if f"{kind}{mode}" in files else otherwise for mode in modes)
