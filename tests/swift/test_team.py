"""Workers that each hold some columns, played by threads. `torch.distributed` itself runs in the task's tests."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import swift
from swift.cosine import cosine_of_columns
from swift.fitting import Fit, project_columns
from swift.tensors import unfold
from tests.swift.planted import planted


@dataclass(frozen=True, kw_only=True)
class Threaded(swift.Team):
    index: int
    parts: list
    barrier: threading.Barrier

    def gather(self, part):
        self.parts[self.index] = part
        self.barrier.wait()
        parts = list(self.parts)
        self.barrier.wait()
        return parts

    def total(self, part):
        return sum(self.gather(part))


def fit_on(workers, tensor, options):
    parts, barrier = [None] * workers, threading.Barrier(workers, timeout=120)

    def work(index):
        team, modes = Threaded(index=index, parts=parts, barrier=barrier, threads=1), []
        for mode in range(tensor.order):
            own = np.delete(tensor.indices, mode, axis=1).sum(axis=1) % min(workers, 2) == index  # A third has none.
            modes.append(unfold(swift.SparseTensor(tensor.indices[own], tensor.values[own], tensor.shape), mode))
        costs = ["cosine", cosine_of_columns(modes[1], team, tfidf=False, dense=False, neighbours=4), None]
        fit = Fit(modes, options, costs=costs, labels=np.arange(tensor.shape[0]) % 3, team=team)
        while not fit.done:
            fit.step()
        return [*fit.result().factors, project_columns(fit.result(), modes, team)]

    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(work, range(workers)))


@pytest.mark.parametrize("given", [*({"model": model} for model in swift.MODELS), dict(swift.UNTUNED)], ids=str)
@pytest.mark.parametrize(("shape", "mass"), [((30, 27, 24), 900), ((9, 6, 130), 200_000)], ids=["sparse", "full"])
def test_three_workers_give_one_workers_factors_up_to_rounding(given, shape, mass):
    tensor = planted(shape, 3, mass=mass)[1]
    options = swift.Options(**given, rank=4, steps=8, precision="float64")
    (alone,) = fit_on(1, tensor, options)
    for shared in fit_on(3, tensor, options):
        for a, b in zip(alone, shared, strict=True):
            np.testing.assert_allclose(a, b, atol=1e-9 * np.abs(a).max())
