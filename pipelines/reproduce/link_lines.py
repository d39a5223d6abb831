"""What the link reproductions share: lines of settings, on some graphs, over some seeds.

For each graph, the run `tuning` trains every candidate of every line with seed 0. Each line keeps the candidate that
validated best, and the run `seeds` repeats it with the other seeds.
"""

from __future__ import annotations

import math
import posixpath
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

import numpy as np
from threadpoolctl import threadpool_limits

import geoselect
from pipelines.api.training import train_many
from pipelines.base import storage
from pipelines.base.errors import GeoswiftError
from pipelines.base.settings import Value
from pipelines.base.storage import Location
from pipelines.engine.trials.spec import Spec
from pipelines.reproduce.table import publish
from pipelines.runs.layout import subrun
from pipelines.tasks.coded import Coded
from pipelines.tasks.contract import Row, SavedModel
from pipelines.tasks.link import TASK
from pipelines.tasks.model_files import read_model, write_model

Given = Mapping[str, Value]

_TIMED_TRIPLES, _TIMED_ROUNDS = 500, 3


@dataclass(frozen=True)
class Line:
    """A line of the table, for each graph."""

    labels: Given
    """The cells that name it."""
    settings: Given
    grid: Sequence[Given] = ({},)
    """Further settings, of which validation chooses one entry."""
    by_graph: Mapping[str, Given] = field(default_factory=dict)
    """Further cells for some graphs, such as a published figure."""

    def candidates(self) -> list[Given]:
        return [{**self.settings, **entry} for entry in self.grid]


@dataclass(frozen=True)
class Study:
    title: str
    lines: Sequence[Line]
    graphs: Mapping[str, Given]
    """Each graph's name or path, with settings that all lines have on it unless they give their own."""
    seeds: int


def _trials(rows: Sequence[Row], given: Given) -> list[Row]:
    """The complete trials that these settings gave, whatever their seed. A diverged one is left out."""
    wanted = TASK.settings.model_validate(given).model_dump(exclude={"seed"})
    found = [row for row in rows if wanted.items() <= row.items()]
    if failed := [row for row in found if row["status"] == "failed"]:
        raise GeoswiftError(f"A trial with {dict(given)} failed ({failed[0]['error']}); run the command again.")
    return [row for row in found if row["status"] == "complete"]


def _chosen(rows: Sequence[Row], line: Line, shared: Given) -> tuple[Given, Row]:
    """The entry of the line's grid that validated best, and its trial."""
    tried = [(entry, row) for entry in line.grid for row in _trials(rows, {**shared, **line.settings, **entry})]
    if not tried:
        raise GeoswiftError(f"No trial of the line {dict(line.labels)} completed; see the rows of its run.")
    return max(tried, key=lambda pair: pair[1]["valid_mrr"])


def _costs(model: geoselect.LinkModel | geoselect.Baseline, test: np.ndarray) -> dict[str, Value]:
    """The learned parameters, and the time to rank all entities for one query: the least of a few rounds.

    It is one thread's processor time, so that the work of other processes does not count.
    """
    import torch

    triples = np.random.default_rng(0).permutation(test)[:_TIMED_TRIPLES]
    threads, seconds = torch.get_num_threads(), []
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            for _ in range(_TIMED_ROUNDS):
                began = time.thread_time()
                geoselect.evaluate_links(model, triples, [])
                seconds.append(time.thread_time() - began)
    finally:
        torch.set_num_threads(threads)
    return {
        "parameters": sum(table.numel() for table in model.parameters() if table.requires_grad),
        "ms_per_query": 1000 * min(seconds) / (2 * len(triples)),
    }


def _means(rows: Sequence[Row]) -> dict[str, Value]:
    cells: dict[str, Value] = {}
    for metric in TASK.metrics:
        values = [row[f"test_{metric}"] for row in rows]
        error = stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
        cells |= {metric: fmean(values), f"{metric}_se": error}
    return cells


def _graph_rows(out: str, study: Study, graph: str, *, gpu: bool) -> list[dict[str, Value]]:
    name, shared = posixpath.basename(graph), study.graphs[graph]
    kept = storage.locate(subrun(out, f"{name}/weights"))

    def weights(trial: int) -> Location:
        return storage.child(kept, str(trial))

    def keep_weights(spec: Spec) -> None:
        """A run keeps only its best model, and a gate's speed depends on what it learned to choose."""
        write_model(weights(spec.trial), SavedModel(read_model(spec.layout.model(spec.trial)).arrays, {}))

    grid = [{**shared, **candidate} for line in study.lines for candidate in line.candidates()]
    tuning = train_many("link", graph, out=subrun(out, f"{name}/tuning"), grid=grid, gpu=gpu, completed=keep_weights)
    rows = tuning.rows()
    choices = [_chosen(rows, line, shared) for line in study.lines]
    for trial in {int(name) for name in storage.names(kept)} - {row["trial"] for _, row in choices}:
        storage.remove(weights(trial))
    chosen = [{**shared, **line.settings, **entry} for line, (entry, _) in zip(study.lines, choices, strict=True)]
    if study.seeds > 1:
        grid, folder = [{**given, "seed": 1} for given in chosen], subrun(out, f"{name}/seeds")
        rows += train_many("link", graph, out=folder, grid=grid, seeds=study.seeds - 1, gpu=gpu).rows()

    test, table = Coded.of_model(tuning.model(), TASK.schema).splits["test"], []
    for line, given, (entry, first) in zip(study.lines, chosen, choices, strict=True):
        trials = _trials(rows, given)
        arrays = read_model(weights(first["trial"])).arrays
        model = geoselect.LinkModel.from_arrays(arrays, TASK.settings.model_validate(given))
        cells: dict[str, Value] = {"graph": name, **line.labels, **line.by_graph.get(graph, {})}
        if any(each.grid != ({},) for each in study.lines):
            cells["chosen"] = ", ".join(f"{setting}={value}" for setting, value in entry.items()) or None
        cells |= {"seeds": len(trials), "valid_mrr": fmean(row["valid_mrr"] for row in trials)}
        table.append(cells | _means(trials) | _costs(model, test))
    return table


def run_study(out: str, study: Study, *, gpu: bool) -> None:
    """Train what `out` does not hold yet, and publish the table."""
    table = [row for graph in study.graphs for row in _graph_rows(out, study, graph, gpu=gpu)]
    caption = (
        f"{study.title} Test metrics, as mean and standard error over the seeds that did not diverge. "
        "ms_per_query is the time of one CPU thread to rank all entities."
    )
    publish(out, table, caption=caption)
