"""`search`: trials drawn by Optuna and run by Ray Tune, then the winner's final trials."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from time import time as now
from typing import Any

from pipelines.base import storage
from pipelines.base.errors import UserError, require_counts
from pipelines.base.settings import Value, defaults, given_values, resolve_for_data
from pipelines.base.storage import PathOrUri
from pipelines.cluster.resources import demand_of
from pipelines.data.frames import Data, as_file
from pipelines.engine.clock import Clock
from pipelines.engine.driver import Order, driving
from pipelines.engine.executors import run_stages
from pipelines.engine.race import Race
from pipelines.engine.search import Search, nothing_completed, require_validation
from pipelines.engine.space import ALL, checked_models, checked_space, model_names, require_owners
from pipelines.runs import Run, open_run
from pipelines.runs.layout import RunLayout
from pipelines.runs.writer import TrialPlan, read_plans
from pipelines.tasks.contract import Task
from pipelines.tasks.registry import get_task

DEFAULT_TRIALS, RACED_TRIALS = 30, 64
_BORROWED_TRIALS = 5

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)(?![a-z])\s*"


def search(
    task: str,
    data: Data,
    *,
    out: PathOrUri,
    settings: Mapping[str, Any] | None = None,
    space: Mapping[str, Any] | None = None,
    trials: int | None = None,
    time: str | None = None,
    seeds: int = 3,
    workers: int = 1,
    gpu: bool = False,
    cpus: int | None = None,
    trials_per_gpu: int = 1,
    parallel: int | None = None,
    prune: bool = True,
    cost: bool = False,
    start_from: PathOrUri | None = None,
    models: Sequence[str] = (),
    race: bool = False,
    vary_rest: bool = False,
) -> Run:
    """Search on the validation split, then train the winner with `seeds` seeds and test those models.

    `settings` are pinned. `space` gives settings a list of choices or a range such as
    `{"low": 0.01, "high": 1, "log": True}`, and then only those vary; with `vary_rest` the others are drawn from their
    default ranges too. The search ends after `trials` (30, or no limit with `time`) or after `time`, such as `"2h"`.
    The same call again resumes it, and larger limits extend it. `cost` makes seconds a second objective, and
    `start_from` names an earlier search whose best trials are tried first. As many trials run at once as fit, or at
    most `parallel`.

    With `models`, each of them gets `trials` trials and an equal share of `time`, and the best of each is tested.
    `["all"]` is every model of the task.

    With `race`, the `trials` (64) start on a small dense core of the training data with few epochs. The best quarter
    goes on to a larger core, twice, and the best quarter of those to all the data.
    """
    found = get_task(task)
    pinned = given_values(found, settings)
    ranges = checked_space(found, space, pinned)
    names = checked_models(found, models, pinned, ranges)
    check_counts(trials, parallel, seeds)
    if race:
        check_race(found, time, cost, models)
        if any(map(found.is_ensemble, [pinned.get("model"), *ranges.get("model", ())])):
            raise UserError("A race tries single models; leave out --race, or race each model and combine the runs.")
    budget = math.inf if time is None else seconds_in(time)
    limit = trials or (RACED_TRIALS if race else DEFAULT_TRIALS if time is None else math.inf)
    earlier = _best_plans(open_run(start_from), found.name) if start_from is not None else []

    def borrowed(model: str | None) -> list[Mapping[str, Value]]:
        model = model or (None if "model" in ranges else str(pinned.get("model", defaults(found)["model"])))
        return [plan.params for plan in earlier if model in (None, plan.settings["model"])][:_BORROWED_TRIALS]

    demand = demand_of(workers, cpus, gpu, trials_per_gpu)
    order = Order(
        found,
        "search",
        out,
        [pinned],
        resolve_for_data,
        demand,
        space=ranges,
        cost=cost,
        parallel=parallel,
        models=names,
        race=race,
        vary_rest=vary_rest,
    )
    with as_file(data, "data") as path, driving(order, path) as driver:
        require_validation(driver)
        if not storage.names(driver.layout.folder("trials")):
            require_owners(found, pinned, ranges, names, driver.summary)
        if "seed" in found.data_settings:
            # Preparing needs CPUs, which Tune's actors will hold.
            for step in range(seeds):
                driver.prepared(driver.settings.model_copy(update={"seed": driver.settings.seed + step}))
        searching = (Race if race else Search)(
            driver,
            Clock(driver.layout, budget, now()),
            model_names(found) if names == [ALL] else names,
            lenient=names == [ALL],
            limit=limit,
            # A pruned trial's seconds say nothing of what its settings cost.
            prune=prune and not cost,
            borrowed=borrowed,
        )
        run_stages(searching.stages(seeds), driver.on_ray_tune)
        if not driver.writer.winners():
            raise nothing_completed(driver)
    return Run(driver.layout.root)


def check_counts(trials: int | None, parallel: int | None, seeds: int) -> None:
    require_counts(trials=trials, parallel=parallel)
    if seeds < 0:
        raise UserError(f"--seeds is {seeds}; it must be 0 or more.")


def check_race(task: Task, time: str | None, cost: bool, models: Sequence[str]) -> None:
    task.racing()
    if time is not None:
        raise UserError("A race plans its rounds from --trials; leave out --time or --race.")
    if cost:
        raise UserError("A race promotes by quality alone; leave out --cost or --race.")
    if models:
        raise UserError("A race has one field; leave out --models, and race each model or put model in the space.")


def seconds_in(text: str) -> float:
    spelled = text.strip().lower()
    parts = re.findall(_PART, spelled) if re.fullmatch(f"(?:{_PART})+", spelled) else []
    if seconds := sum(float(number) * _UNITS[unit[0]] for number, unit in parts):
        return seconds
    raise UserError(f"--time {text} is not a length of time; write it with units, such as 90s, 45m, 2h or 1h30m.")


def _best_plans(run: Run, task: str) -> list[TrialPlan]:
    objective, plans = run.manifest["objective"], read_plans(RunLayout(run.location))
    rows = [row for row in run.rows() if row["stage"] == "search" and row["status"] == "complete"]
    if run.task != task or not rows:
        raise UserError(
            f"{storage.show(run.location)} holds no complete {task} search trial; give another --start-from."
        )
    rows.sort(key=lambda row: -(row[objective] or 0))
    return [plans[row["trial"]] for row in rows if plans[row["trial"]].params]
