"""Whether a difference is real: a paired bootstrap of models on the same held-out queries."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from pipelines.base import progress
from pipelines.base.errors import UserError
from pipelines.runs import Run
from pipelines.runs.run import stored_models
from pipelines.tasks.contract import Marks, Row, Trained, is_refitted
from pipelines.tasks.registry import get_task

DRAWS = 2000
LEVEL = 0.95


def comparison(runs: Mapping[str, Run], split: str) -> list[Row]:
    """The first model against each other one, a line for each metric."""
    if split not in ("valid", "test"):
        raise UserError(f"There is no split {split!r} to compare on; choose valid or test.")
    if len(tasks := sorted({run.task for run in runs.values()})) > 1:
        raise UserError(f"These runs are of the tasks {' and '.join(tasks)}; compare runs of one task.")
    task, lines = get_task(tasks[0]), []

    def marks_of(trained: Trained) -> Marks:
        return task.answers(trained.model, trained.settings).evaluate(split).marks()

    models = ((name, marks_of(trained), is_refitted(dict(trained.settings))) for name, trained in _models(runs))
    first, ours, refitted = next(models)
    for second, theirs, its_refit in models:
        if not ours.queries.equals(theirs.queries):
            raise UserError(
                f"{first} and {second} have different {split} queries ({len(ours.queries):,} and "
                f"{len(theirs.queries):,}); compare runs of the same files and the same split."
            )
        if split == "test" and its_refit != refitted:
            progress.say(f"Warning: of {first} and {second}, only one was refitted, and so trained on more data.")
        lines += [{"first": first, "second": second, **line} for line in paired_bootstrap(ours, theirs)]
    return lines


def _models(runs: Mapping[str, Run]) -> Iterator[tuple[str, Trained]]:
    """Each run's kept model; or, of one run, its ensemble and the members, or the winner of each of its models."""
    if len(runs) > 1:
        yield from ((name, Trained(run.model(), run.settings())) for name, run in runs.items())
        return
    ((name, run),) = runs.items()
    task, (kept, *others) = get_task(run.task), stored_models(run, stage="final")
    if task.is_ensemble(kept.settings.model):
        yield kept.settings.model, kept
        members = enumerate(task.combining().members(kept), 1)
        yield from ((f"expert {number}: {member.settings.model}", member) for number, member in members)
        return
    finals = {each.settings.model: each for each in others if each.settings.model != kept.settings.model}
    if not finals:
        raise UserError(
            f"{name} holds one tested model; give --compare a second run, or a jury, or a search with --models."
        )
    yield from ({kept.settings.model: kept} | finals).items()


def paired_bootstrap(ours: Marks, theirs: Marks) -> list[Row]:
    """Both models are measured on the same draws of the units, with replacement. The interval is of percentiles."""
    first, second = (each.metrics(np.ones(ours.units)) for each in (ours, theirs))
    names, random, gaps = [name for name in first if name in second], np.random.default_rng(0), []
    for _ in range(DRAWS):
        drawn = np.bincount(random.integers(ours.units, size=ours.units), minlength=ours.units).astype(float)
        one, other = ours.metrics(drawn), theirs.metrics(drawn)
        gaps.append([one[name] - other[name] for name in names])
    lines = []
    for name, every in zip(names, np.array(gaps).T, strict=True):
        own = every[~np.isnan(every)]
        low, high = np.quantile(own, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist()
        against = min(int((own <= 0).sum()), int((own >= 0).sum()))
        line = {"metric": name, "of_first": first[name], "of_second": second[name]}
        line |= {"difference": first[name] - second[name], "low": low, "high": high}
        lines.append(line | {"p": min(1.0, 2 * (against + 1) / (len(own) + 1)), ours.unit: ours.units})
    return lines
