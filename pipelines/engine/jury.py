"""A jury's run: its experts as trials side by side, and then the jury as the last trial, which the driver fits."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from pipelines.base import progress, storage
from pipelines.base.errors import StorageError
from pipelines.base.settings import resolve
from pipelines.cluster import resources
from pipelines.cluster.private import is_embedded
from pipelines.cluster.start import will_embed
from pipelines.engine import finals
from pipelines.engine.driver import Driver
from pipelines.engine.spreading import mine_on_cluster
from pipelines.engine.trials.spec import Outcome, outcome_of
from pipelines.runs.layout import setting_columns
from pipelines.runs.writer import RunWriter, TrialPlan
from pipelines.tasks.contract import Combining, Fitting, Row, Task, Trained, Worker
from pipelines.tasks.model_files import read_model, write_model


def train_jury(driver: Driver) -> None:
    task, (*experts, settings) = driver.task, driver.settings
    assert isinstance(task, Combining)
    prepared = driver.prepared(settings)
    task.check_jury(settings, experts, prepared.summary)
    fitting = task.fitting(task.load(prepared.location, Worker()), settings, driver.jury_files, ())
    for note in fitting.notes:
        progress.say(f"Warning: {note}")
    if not (plans := finals.begin(driver, seeds=1)):
        return
    if plans[:-1]:
        _train_experts(driver, plans[:-1])
    cells = {"data_hash": prepared.data_hash} | blanks(task, driver.order.given[0])
    cpus = None if driver.order.widen else driver.order.demand.cpus
    fit_jury(driver.writer, plans[-1], fitting, _experts(driver, plans[-1]), cells, cpus)


def _train_experts(driver: Driver, plans: Sequence[TrialPlan]) -> None:
    from pipelines.engine.trials.tuner import run_trials

    if driver.order.widen:
        driver.demand = resources.shared_out(driver.demand, len(plans))
    progress.say(f"Training the experts ({', '.join(str(plan.settings['model']) for plan in plans)}): {driver.demand}")
    with finals.showing_epochs(driver, plans):
        run_trials(finals.Queue(driver, plans, None), driver.demand, driver.concurrency)


def _experts(driver: Driver, jury: TrialPlan) -> list[Trained]:
    """One that failed is tried again by the next command, so the jury waits for it. One that diverged is left out."""
    writer, found = driver.writer, []
    rows = [row for trial, row in sorted(writer.rows.items()) if trial != jury.trial]
    for row in rows:
        if row["status"] == "complete":
            settings = resolve(driver.task, writer.settings_of(writer.plans[row["trial"]]))
            found.append(Trained(read_model(driver.layout.model(row["trial"])), settings))
        elif row["status"] == "diverged" and any(each["status"] == "complete" for each in rows):
            progress.say(f"Warning: the expert {row['model']} diverged, and the jury does without it")
        else:
            finals.require_complete(driver.layout, row, f"The expert {row['model']}")
    return found


def blanks(task: Task, given: Collection[str]) -> Row:
    """The cells of a jury's row whose defaults say nothing of it: only its experts have such settings."""
    assert isinstance(task, Combining)
    own = {"model", "experts", "refit", *task.jury_settings, *task.data_settings, *given}
    return {column: None for name, column in setting_columns(task).items() if name not in own}


def fit_jury(
    writer: RunWriter,
    plan: TrialPlan,
    fitting: Fitting,
    experts: Sequence[Trained],
    cells: Mapping[str, object],
    cpus: int | None = None,
) -> None:
    """Mine, fit and test, and write the jury's model and its row, which `cells` are added to."""
    began = time.perf_counter()
    try:
        progress.say("Mining the training data" + " with Ray Data" * fitting.large)
        mined = list(mine_on_cluster(fitting.mine)) if fitting.large else [fitting.mine(0, 1)]
        progress.say("Fitting the judge on validation data, and testing the jury")
        with _threads(cpus):
            # Each shard is let go as the task takes it.
            fitted = fitting.fit(experts, (mined.pop() for _ in range(len(mined))))
        write_model(writer.layout.model(plan.trial), fitted.model)
        for note in fitted.notes:
            progress.say(note)
        seconds = time.perf_counter() - began
        outcome = Outcome("complete", None, fitted.valid, fitted.test, seconds=seconds, parameters=fitted.parameters)
    except StorageError:
        raise
    except Exception as error:
        outcome = outcome_of(error, time.perf_counter() - began)
        storage.write_bytes(writer.layout.traceback(plan.trial), (outcome.traceback or str(error)).encode())
    finals.require_complete(writer.layout, writer.add_row(plan, {**cells, **outcome.cells()}), "Fitting the jury")


@contextmanager
def _threads(cpus: int | None) -> Iterator[None]:
    """By default all of this machine's CPUs that an embedded Ray has not given to others."""
    import numba
    import torch

    most, before = numba.config.NUMBA_NUM_THREADS, torch.get_num_threads()  # type: ignore[attr-defined]
    if cpus is None:
        demand, beside_ray = resources.Demand(), not will_embed() and is_embedded()
        cpus = (resources.shared_out(demand, 1) if beside_ray else resources.widest(demand, [{"CPU": most}])).cpus
    torch.set_num_threads(min(cpus, most))
    try:
        yield
    finally:
        torch.set_num_threads(before)
