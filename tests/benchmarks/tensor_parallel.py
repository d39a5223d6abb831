"""SWIFT on two threads and on two Train workers, and what its kernels take to compile."""

import os
import subprocess
import sys

import numpy as np

from tests.benchmarks.harness import Contender, limits, row
from tests.benchmarks.swift_speed import our_steps
from tests.benchmarks.tensor_data import BBC, TAXI, saved

FIRST_STEP = """
import time, numpy, swift
data, options = numpy.eye(3), swift.Options(model={model!r}, steps=1)
costs = [swift.line_cost(range(3), dense={dense}), "cosine" if {dense} else None]
began = time.perf_counter()
swift.factorise(data, options, costs=costs)
print(time.perf_counter() - began)
"""


@row
def tensor_threads(bench):
    """A SWIFT step on two threads against one, on BBC and nyc-taxi."""
    for name, options, steps in (("bbc", BBC, 20), ("nyc-taxi", TAXI, 1)):
        file = saved(name, bench.folder)
        sides = {threads: Contender(our_steps, file, steps, options, threads=threads) for threads in (1, 2)}
        one, two = (found["seconds"].mean(axis=1) for found in bench.compare(sides, 3 * bench.rounds).values())
        bench.record(f"{name}, a step on one thread", 1000 * one, "ms")
        bench.record(f"{name}, one thread / two", one / two, "times", at_least=1.6)
    bench.record("the machine's matrix product, two threads / one", limits(2)["flops"] / limits(1)["flops"], "times")


@row
def tensor_workers(bench):
    """A SWIFT epoch of nyc-taxi on two Ray Train workers against one, with a thread each."""
    from pipelines.api.training import train
    from pipelines.cluster.start import ray_session

    def epochs(workers, turn):
        out = bench.folder / f"{workers}-{turn}"
        run = train("tensor", "nyc-taxi", out=out, settings={"epochs": 12}, workers=workers, cpus=1)
        return np.median(run.history().train_seconds.to_numpy()[1:])

    with ray_session(num_cpus=2):
        one, two = np.array([[epochs(workers, turn) for workers in (1, 2)] for turn in range(bench.rounds)]).T
    bench.record("an epoch on one worker", 1000 * one, "ms")
    bench.record("one worker / two", one / two, "times", at_least=1.4)


@row
def tensor_compile(bench):
    """The first step in a new process, with numba's cache empty and then filled."""

    def first_step(code, cache):
        env = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        return float(subprocess.run([sys.executable, "-c", code], env=env, check=True, capture_output=True).stdout)

    for name, model, dense in (
        ("SWIFT with dense costs", "swift", True),
        ("SWIFT with neighbours and no cost", "swift", False),
        ("the baselines", "cp-apr", True),
    ):
        code = FIRST_STEP.format(model=model, dense=dense)
        caches = [bench.folder / f"{name}-{turn}" for turn in range(bench.rounds)]
        for state in ("cold", "cached"):
            bench.record(f"{name}, {state}", [first_step(code, cache) for cache in caches], "s")
