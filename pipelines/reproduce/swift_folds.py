"""What the SWIFT reproductions share: the same folds, classifier and number of candidate settings for every model."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import ray

from pipelines.base import progress, storage
from pipelines.base.version import own_version
from pipelines.cluster.resources import Demand, admit, live_nodes, possible_nodes
from pipelines.tasks.tensor.classes import Classifier, class_metrics, features
from swift import MODELS, Options, SparseTensor, Team, cosine_cost
from swift.fitting import Fit, project_columns
from swift.tensors import unfold_all

BINARISED = "cp-apr, binarised"
FLAT = "logistic regression"
_GPU_SHARE = 0.25
NAMES = {
    "swift": "SWIFT",
    "cp-apr": "CP-APR",
    "cp-binary": "CP-Binary",
    "cp-continuous": "CP-Continuous",
    "cp-als": "CP-ALS",
    "cp-nmu": "CP-NMU",
    "supervised-cp": "Supervised CP",
    "similarity-cp": "Similarity-based CP",
}

Candidate = Mapping[str, Any]

_KNOBS: Mapping[str, Sequence[Candidate]] = {
    "swift": [{"lam": 0.1, "rho": 5.0}, {"lam": 0.02, "rho": 5.0}, {"lam": 0.1, "rho": 3.0}],
    "supervised-cp": [{"strength": strength} for strength in (0.1, 1.0, 10.0)],
    "similarity-cp": [{"strength": strength} for strength in (0.1, 1.0, 10.0)],
    "cp-continuous": [{"strength": strength} for strength in (0.01, 0.1, 1.0)],
}


def candidates(entrant: str) -> list[Candidate]:
    """Twelve for everyone. A model without a setting of its own spends them on when to stop."""
    if entrant == FLAT:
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
class Study:
    """Settings are chosen on `tuning`, and the choice is scored on `reported`, whose held-out samples it never saw."""

    name: str
    tuning: Sequence[Fold]
    reported: Sequence[Fold]
    rank: int


def score(
    fold: Fold, rank: int, entries: Mapping[str, Sequence[Candidate]], metric: str, device: str
) -> dict[str, list[float]]:
    """The held-out metric of each entrant's candidates. Those that differ only in when they stop share one fit."""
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
        if entrant == FLAT:
            scores[entrant] = [measured(fold.flat, candidate["c"], standardise=False) for candidate in tried]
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
                scores[entrant] += [measured(inputs, candidate["c"], standardise=True) for candidate in alike]
    return scores


def _digest(fold: Fold, rank: int, entries: Any, metric: str) -> str:
    """With the version, or an upgrade would publish the scores of the code before it."""
    content = fold.tensor.indices.tobytes(), fold.tensor.values.tobytes(), fold.classes.tobytes(), fold.trained
    asked = repr((own_version(), rank, entries, metric))
    return hashlib.sha256(pickle.dumps((content, asked), protocol=5)).hexdigest()[:20]


def _score_all(out: str, jobs: Sequence[tuple[Fold, int, Any]], metric: str, *, gpu: bool, doing: str) -> list[Any]:
    """One Ray task for each job. Each result is kept in `out` under a digest of its inputs, so a rerun resumes."""
    one_thread = {"env_vars": dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")}
    task = ray.remote(num_gpus=_GPU_SHARE if gpu else 0, runtime_env=one_thread)(score)
    files, running = [], {}
    for fold, rank, entries in jobs:
        files.append(storage.child(storage.locate(out), "parts", f"{_digest(fold, rank, entries, metric)}.json"))
        if not storage.exists(files[-1]):
            running[task.remote(fold, rank, entries, metric, "cuda" if gpu else "cpu")] = files[-1]
    while running:
        (finished,), _ = ray.wait(list(running))
        storage.write_json(running.pop(finished), ray.get(finished))
        if len(running) % 10 == 0:
            progress.say(f"{doing}: {len(jobs) - len(running)} of {len(jobs)} folds done")
    return [storage.read_json(file) for file in files]


def run_studies(
    out: str, studies: Sequence[Study], entrants: Sequence[str], metric: str, *, gpu: bool
) -> list[dict[str, Any]]:
    """A row for each study, entrant and reported fold, with the chosen settings. Also kept as `folds.parquet`."""
    demand = Demand(gpus=_GPU_SHARE if gpu else 0.0)
    admit(demand, live_nodes(), possible_nodes(demand))
    grids = {entrant: candidates(entrant) for entrant in entrants}
    jobs = [(fold, study.rank, grids) for study in studies for fold in study.tuning]
    tuned = iter(_score_all(out, jobs, metric, gpu=gpu, doing="Choosing settings"))
    choices = []
    for study in studies:
        folds = [next(tuned) for _ in study.tuning]
        means = {entrant: np.mean([fold[entrant] for fold in folds], axis=0) for entrant in entrants}
        choices.append({entrant: [grids[entrant][int(mean.argmax())]] for entrant, mean in means.items()})
    jobs = [
        (fold, study.rank, chosen) for study, chosen in zip(studies, choices, strict=True) for fold in study.reported
    ]
    scored = iter(_score_all(out, jobs, metric, gpu=gpu, doing="Scoring"))
    blank = dict.fromkeys(name for grid in grids.values() for name in grid[0])
    rows = [
        {"study": study.name, "rank": study.rank, "fold": fold, "model": entrant, metric: value}
        | blank
        | dict(chosen[entrant][0])
        for study, chosen in zip(studies, choices, strict=True)
        for fold in range(len(study.reported))
        for entrant, (value,) in next(scored).items()
    ]
    storage.write_table(storage.child(storage.locate(out), "folds.parquet"), pa.Table.from_pylist(rows))
    return rows


def spread(column: str, rows: Sequence[Mapping[str, Any]], metric: str, **where: Any) -> dict[str, float]:
    """A table's cell: the mean and the standard deviation over the folds that match."""
    values = [row[metric] for row in rows if all(row[name] == value for name, value in where.items())]
    return {column: float(np.mean(values)), f"{column}_std": float(np.std(values, ddof=1))}
