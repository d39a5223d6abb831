"""The stages of `train` and `update`: final trials of given settings."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from pipelines.base import progress
from pipelines.cluster import resources
from pipelines.cluster.resources import Demand
from pipelines.engine.driver import Driver
from pipelines.engine.executors import in_a_child_process, on_ray_train, run_stages
from pipelines.engine.queue import require_complete
from pipelines.engine.trials.spec import Spec
from pipelines.runs.writer import TrialPlan

MOST_PROCESSES = 8
"""More CPUs than this become threads, since each process holds the data and the models that it works with."""


def train_one(driver: Driver) -> None:
    """One model, or one ensemble."""
    recipe = driver.checked(driver.recipe())
    driver.begin()
    (plan,) = driver.finals(recipe)
    if plan.members and plan.trial not in driver.writer.rows:
        _train_ensemble(driver, plan)
    elif plan.trial not in driver.writer.rows:
        progress.say(f"Training on {driver.demand}")
        executor = in_a_child_process if driver.without_ray else partial(on_ray_train, flexible=driver.order.widen)
        run_stages([driver.queue([plan])], executor)
    require_complete(driver.writer, plan)


def _train_ensemble(driver: Driver, plan: TrialPlan) -> None:
    """Its own stages want many workers on CPUs. Where the members want the same, the two overlap."""
    writer, widen = driver.writer, driver.order.widen
    members = [writer.plans[trial] for trial in plan.members if trial not in writer.rows]
    for_stages = resources.shared_out(Demand(), MOST_PROCESSES) if widen else Demand(cpus=driver.demand.cpus)
    if members:
        driver.demand = resources.shared_out(driver.demand, len(members)) if widen else driver.demand
        progress.say(f"Training {', '.join(str(member.settings['model']) for member in members)} on {driver.demand}")
        if driver.demand != for_stages:
            run_stages([driver.queue(members)], driver.on_ray_tune)
    driver.demand = for_stages
    run_stages([driver.queue([plan])], driver.on_ray_tune)


def train_grid(driver: Driver, seeds: int, completed: Callable[[Spec], None] | None) -> None:
    recipes = [driver.checked(driver.with_members(given)) for given in driver.order.given]
    driver.begin()
    plans = [plan for recipe in recipes for plan in driver.finals(recipe, seeds)]
    if any(plan.trial not in driver.writer.rows for plan in plans):
        run_stages([driver.queue(plans, completed=completed)], driver.on_ray_tune)
