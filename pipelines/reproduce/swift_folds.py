"""The SWIFT reproductions' bench: the same folds, classifier and number of candidate settings for every model."""

from __future__ import annotations

import hashlib
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import ray

from pipelines.base import progress, storage
from pipelines.base.version import own_version
from pipelines.cluster.gpus import NoCuda, require_cuda
from pipelines.cluster.resources import Demand, admit, live_nodes, possible_nodes
from pipelines.reproduce.study import Given, Line, run_study
from pipelines.runs.layout import subrun
from pipelines.runs.seeds import spread
from pipelines.tasks.contract import Row
from pipelines.tasks.tensor.classes import Classifier, class_metrics, features, stratify
from swift import MODELS, UNTUNED, Options, SparseTensor, Team, cosine_cost
from swift.fitting import Fit, project_columns
from swift.tensors import unfold_all

BINARISED = "cp-apr, binarised"
FLAT = "logistic regression"
RAW = "logistic regression, raw"
"""On the counts themselves, where `Fold.flat` holds log(1 + count)."""
WITH_COUNTS = "swift, with counts"
_GPU_SHARE = 0.25
NAMES = {
    "swift": "SWIFT",
    "cp-blur": "Blurred CP-APR",
    "cp-apr": "CP-APR",
    "cp-binary": "CP-Binary",
    "cp-continuous": "CP-Continuous",
    "cp-als": "CP-ALS",
    "cp-nmu": "CP-NMU",
    "cp-hals": "CP-HALS",
    "supervised-cp": "Supervised CP",
    "similarity-cp": "Similarity-based CP",
}

_KNOBS: Mapping[str, Sequence[Given]] = {
    "swift": [{"lam": 0.1, "rho": 5.0}, {"lam": 0.02, "rho": 5.0}, {"lam": 0.1, "rho": 3.0}],
    "cp-blur": [{"blur": blur} for blur in (0.3, 0.6, 1.2)],
    WITH_COUNTS: [{**UNTUNED, "blur": blur} for blur in (0.3, 0.6, 1.2)],
    "supervised-cp": [{"strength": strength} for strength in (0.1, 1.0, 10.0)],
    "similarity-cp": [{"strength": strength} for strength in (0.1, 1.0, 10.0)],
    "cp-continuous": [{"strength": strength} for strength in (0.01, 0.1, 1.0)],
}


def candidates(entrant: str) -> list[Given]:
    """Twelve for everyone. A model without a setting of its own spends them on when to stop."""
    if entrant in (FLAT, RAW):
        return [{"c": float(f"{c:.1g}")} for c in np.geomspace(1e-3, 300, 12)]
    lengths = (10, 40) if entrant in _KNOBS else (3, 6, 12, 25, 50, 100)
    knobs = _KNOBS.get(entrant, [{}])
    return [{**knob, "steps": steps, "c": c} for knob in knobs for steps in lengths for c in (0.02, 0.3)]


@dataclass(frozen=True)
class Fold:
    """A tensor whose first `trained` samples are for training. They alone chose its vocabulary."""

    tensor: SparseTensor
    trained: int
    classes: np.ndarray
    flat: np.ndarray
    """Samples x features, for plain logistic regression."""


@dataclass(frozen=True)
class Experiment:
    """Settings are chosen on `tuning`, and the choice is scored on `reported`, whose held-out samples it never saw."""

    name: str
    tuning: Sequence[Fold]
    reported: Sequence[Fold]
    rank: int


def score(
    fold: Fold, rank: int, entries: Mapping[str, Sequence[Given]], metric: str, device: str
) -> dict[str, list[float]]:
    """The held-out metric of each entrant's candidates. Those that differ only in when they stop share one fit."""
    if device != "cpu":
        require_cuda(" on a worker")
    count, team = fold.trained, Team(device=device, threads=1)

    def measured(inputs: np.ndarray, c: float, *, standardise: bool) -> float:
        classifier = Classifier.fit(inputs[:count], fold.classes[:count], c, standardise=standardise)
        return class_metrics(classifier.probabilities(inputs[count:]), fold.classes[count:])[metric]

    def unfolded(values: np.ndarray) -> tuple[Any, ...]:
        indices, shape = fold.tensor.indices, fold.tensor.shape
        training = SparseTensor(indices[indices[:, 0] < count], values[indices[:, 0] < count], (count, *shape[1:]))
        costs = [cosine_cost(training, mode, tfidf=mode == 0) for mode in range(training.order)]
        return unfold_all(training), unfold_all(SparseTensor(indices, values, shape)), costs

    counted, scores = unfolded(fold.tensor.values), {}
    for entrant, tried in entries.items():
        if entrant in (FLAT, RAW):
            flat = np.expm1(fold.flat) if entrant == RAW else fold.flat
            scores[entrant] = [measured(flat, candidate["c"], standardise=False) for candidate in tried]
            continue
        training, everything, costs = unfolded(np.ones(fold.tensor.nnz)) if entrant == BINARISED else counted
        base = Options(model=next(model for model in MODELS if model == entrant.partition(",")[0]), rank=rank)
        scores[entrant] = []
        for knob, same in groupby(tried, lambda entry: {k: v for k, v in entry.items() if k not in ("steps", "c")}):
            fit = Fit(training, replace(base, **knob), costs=costs, labels=fold.classes[:count], team=team)
            for steps, alike in groupby(same, lambda entry: entry["steps"]):
                while len(fit.losses) < steps:
                    fit.step()
                inputs = features(project_columns(fit.result(), everything, team))
                inputs = np.hstack([inputs, fold.flat]) if entrant == WITH_COUNTS else inputs
                scores[entrant] += [measured(inputs, each["c"], standardise=entrant != WITH_COUNTS) for each in alike]
    return scores


def _digest(fold: Fold, rank: int, entries: Any, metric: str) -> str:
    """With the version, or an upgrade would publish the scores of the code before it."""
    content = fold.tensor.indices.tobytes(), fold.tensor.values.tobytes(), fold.classes.tobytes(), fold.trained
    asked = repr((own_version(), rank, entries, metric))
    return hashlib.sha256(pickle.dumps((content, asked), protocol=5)).hexdigest()[:20]


@dataclass(frozen=True)
class Folds:
    """A `Benchmark` whose lines are the `entrants` of each experiment in turn."""

    out: str
    experiments: Sequence[Experiment]
    entrants: Sequence[str]
    metric: str
    gpu: bool

    def validate(self, lines: Sequence[Line]) -> Iterable[Sequence[float]]:
        scores = self._score([line.grid for line in lines], lambda each: each.tuning, "Choosing settings")
        return [np.mean(by_fold, axis=0).tolist() for by_fold in scores]

    def repeat(self, chosen: Sequence[Given]) -> Iterable[Sequence[Row]]:
        scores = self._score([[given] for given in chosen], lambda each: each.reported, "Scoring")
        return [[{self.metric: value} for (value,) in by_fold] for by_fold in scores]

    def _score(self, grids: Sequence[Any], folds: Callable[[Experiment], Sequence[Fold]], doing: str) -> Iterator[Any]:
        """For each line, by fold and candidate. A fold is one Ray task, kept under a digest of its inputs."""
        one_thread = {"env_vars": dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")}
        task = ray.remote(num_gpus=_GPU_SHARE if self.gpu else 0, runtime_env=one_thread)(score)
        remaining, parts, files, running = iter(grids), storage.locate(subrun(self.out, "parts")), [], {}
        for each in self.experiments:
            entries = {entrant: next(remaining) for entrant in self.entrants}
            jobs = [(fold, each.rank, entries, self.metric) for fold in folds(each)]
            files.append([storage.child(parts, f"{_digest(*job)}.json") for job in jobs])
            for job, file in zip(jobs, files[-1], strict=True):
                if not storage.exists(file):
                    running[task.remote(*job, "cuda" if self.gpu else "cpu")] = file
        count = sum(map(len, files))
        while running:
            (finished,), _ = ray.wait(list(running))
            try:
                storage.write_json(running.pop(finished), ray.get(finished))
            except NoCuda as error:  # Ray's form of it holds the worker's traceback.
                raise getattr(error, "cause", error) from None
            if len(running) % 10 == 0:
                progress.say(f"{doing}: {count - len(running)} of {count} folds done")
        for scores in ([storage.read_json(file) for file in own] for own in files):
            yield from ([fold[entrant] for fold in scores] for entrant in self.entrants)

    def rows(self) -> list[Row]:
        """One for each experiment, entrant and reported fold, with the chosen settings. Kept as `folds.parquet`."""
        demand = Demand(gpus=_GPU_SHARE if self.gpu else 0.0)
        admit(demand, live_nodes(), possible_nodes(demand))
        labels = [{"study": each.name, "rank": each.rank, "fold": 0} for each in self.experiments]
        lines = [Line({**own, "model": name}, {}, candidates(name)) for own in labels for name in self.entrants]
        blank = dict.fromkeys(name for line in lines for name in line.grid[0])
        rows = [
            {**pick.line.labels, "fold": fold, **measured, **blank, **pick.entry}
            for pick in run_study(lines, self)
            for fold, measured in enumerate(pick.rows)
        ]
        storage.write_table(storage.child(storage.locate(self.out), "folds.parquet"), pa.Table.from_pylist(rows))
        return rows


def cells(rows: Sequence[Row], model: str, metric: str, column: str = "R={rank}") -> Row:
    """A model's mean and deviation over the folds of each column. `column` is a format of a row."""
    groups = defaultdict(list)
    for row in (row for row in rows if row["model"] == model):
        groups[column.format(**row)].append(row)
    return {key: cell for name, group in groups.items() for key, cell in spread(group, metric, name).items()}


def orders(samples: np.ndarray, classes: np.ndarray, count: int, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each of `count` stratified folds: the samples that train, and those followed by the held-out ones."""
    parts = stratify(classes[samples], None, count, seed)
    for part in range(count):
        yield samples[parts != part], np.concatenate([samples[parts != part], samples[parts == part]])
