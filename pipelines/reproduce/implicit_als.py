"""The ALS of the `implicit` package as a rival: on our splits, and under our evaluator."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
import torch
from implicit.cpu.als import AlternatingLeastSquares
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from geoselect import Interactions, RankModel, evaluate_ranking
from pipelines.base import progress, storage
from pipelines.reproduce.study import Given, Line
from pipelines.tasks.contract import Row
from pipelines.tasks.retrieval.coded import SPLITS, Coded


class Als(RankModel):
    def __init__(self, data: Interactions, seed: int, **given: Any) -> None:
        super().__init__()
        self.users, self.items, self.matrix = data.users, data.items, scipy.sparse.csr_matrix(data.matrix())
        self.matrix.indices, self.matrix.indptr = (
            x.astype(np.int32) for x in (self.matrix.indices, self.matrix.indptr)
        )
        with threadpool_limits(1, "blas"):
            self.als = AlternatingLeastSquares(**given, random_state=seed, num_threads=torch.get_num_threads())
            self.als.fit(self.matrix, show_progress=False)

    def scores(self, users: ArrayLike) -> torch.Tensor:
        return torch.from_numpy(self.als.user_factors[users] @ self.als.item_factors.T)


@dataclass
class Fits:
    """A `Benchmark` whose settings are implicit's own. It keeps what it measured in `out/implicit.json`."""

    data: Coded
    out: str
    seeds: int
    cutoff: int | None
    refit: bool
    """Train on the validation split too, before the test."""

    def validate(self, lines: Sequence[Line]) -> Iterable[Sequence[float]]:
        return [[self._row(given, 0, "valid")["valid_map"] for given in line.candidates()] for line in lines]

    def repeat(self, chosen: Sequence[Given]) -> Iterable[Sequence[Row]]:
        return [[self._row(given, seed, "test") for seed in range(self.seeds)] for given in chosen]

    def _row(self, given: Given, seed: int, split: str) -> Row:
        file, known = storage.child(storage.locate(self.out), "implicit.json"), SPLITS[: SPLITS.index(split)]
        trained = known if self.refit else SPLITS[:1]
        rows, key = storage.read_json(file) or {}, json.dumps([given, seed, trained, split, self.cutoff])
        if key not in rows:
            progress.say(f"implicit's ALS with {dict(given)} and seed {seed}, for the {split} split")
            began, (users, items) = time.perf_counter(), self.data.sizes
            model = Als(Interactions(users, items, self.data.joined(trained), np.empty(0)), seed, **given)
            found = evaluate_ranking(model, self.data.splits[split], self.data.joined(known), cutoff=self.cutoff)
            rows[key] = {f"{split}_{name}": value for name, value in found.metrics.items()}
            rows[key]["seconds"] = time.perf_counter() - began
            storage.write_json(file, rows)
        return rows[key]
