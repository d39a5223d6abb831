"""The link reproductions' table: lines of settings on some graphs, with their quality, size and speed."""

from __future__ import annotations

import math
import posixpath
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

import geoselect
from pipelines.base import storage
from pipelines.base.settings import Value
from pipelines.engine.trials.spec import Spec
from pipelines.reproduce.study import Given, Line, Trainings, publish, run_study
from pipelines.runs.layout import subrun
from pipelines.runs.seeds import spread
from pipelines.tasks.contract import Row
from pipelines.tasks.link import TASK
from pipelines.tasks.model_files import read_model, write_model
from pipelines.tasks.retrieval.coded import Coded

_TIMED_TRIPLES, _TIMED_ROUNDS = 500, 3


@dataclass(frozen=True)
class LinkStudy:
    title: str
    lines: Sequence[Line]
    graphs: Mapping[str, Given]
    """Each graph's name or path, with settings that all lines have on it unless they give their own."""
    seeds: int

    def run(self, out: str, *, gpu: bool) -> None:
        caption = (
            f"{self.title} Test metrics, as mean and standard error over the seeds that did not diverge. "
            "ms_per_query is the time of one CPU thread to rank all entities."
        )
        publish(out, [row for graph in self.graphs for row in _graph_rows(out, self, graph, gpu=gpu)], caption=caption)


def _costs(model: geoselect.LinkScorer, test: np.ndarray) -> dict[str, Value]:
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


def _graph_rows(out: str, study: LinkStudy, graph: str, *, gpu: bool) -> Iterator[Row]:
    name = posixpath.basename(graph)
    kept = storage.locate(subrun(out, f"{name}/weights"))

    def keep_weights(spec: Spec) -> None:
        """A run keeps only its best model, and a gate's speed depends on what it learned to choose."""
        write_model(storage.child(kept, str(spec.trial)), replace(read_model(spec.layout.model(spec.trial)), tables={}))

    lines = [replace(line, settings={**study.graphs[graph], **line.settings}) for line in study.lines]
    bench = Trainings("link", graph, subrun(out, name), study.seeds, gpu, keep_weights, may_diverge=True)
    picks = run_study(lines, bench)
    for trial in set(storage.names(kept)) - {str(pick.rows[0]["trial"]) for pick in picks}:
        storage.remove(storage.child(kept, trial))
    test = Coded.of_model(bench.tuning.model(), TASK.schema).splits["test"]
    for pick in picks:
        line, seeds = pick.line, len(pick.rows)
        cells = {"graph": name, **line.labels, **line.by_data.get(graph, {})}
        if any(each.grid != ({},) for each in lines):
            cells["chosen"] = pick.spelled()
        cells |= {"seeds": seeds, "valid_mrr": spread(pick.rows, "valid_mrr")["valid_mrr"]}
        for metric in TASK.metrics:
            mean, deviation = pick.tested([metric]).values()
            cells |= {metric: mean, f"{metric}_se": deviation and deviation / math.sqrt(seeds)}
        arrays = read_model(storage.child(kept, str(pick.rows[0]["trial"]))).arrays
        settings = TASK.settings.model_validate({**line.settings, **pick.entry})
        yield cells | _costs(geoselect.LinkModel.from_arrays(arrays, settings), test)
