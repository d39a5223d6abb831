"""Several Ray Train workers against one, with a thread each."""

import subprocess
import sys
from contextlib import suppress

import numpy as np
import psutil

from tests.benchmarks.commands import assignments, high_water
from tests.benchmarks.harness import row
from tests.benchmarks.scale import SETTINGS, write_graph


def both(bench, task, data, name, **settings):
    import pipelines

    outs = {count: bench.folder / f"{name}-{count}" for count in (1, 2)}
    return [pipelines.train(task, data, out=out, settings=settings, workers=n, cpus=1) for n, out in outs.items()]


def record_speed(bench, name, task, data, settings, **target):
    """The two take turns. A time is the median of a training's epochs but the first, which may compile."""
    turns = [both(bench, task, data, f"{name}-{turn}", **settings) for turn in range(bench.rounds)]
    one, two = np.array([[np.median(run.history()["train_seconds"][1:]) for run in runs] for runs in turns]).T
    bench.record(f"{name}: an epoch on one worker", one, "s")
    bench.record(f"{name}: an epoch on two", two, "s")
    bench.record(f"{name}: speed, two over one", one / two, "times", **target)
    return turns[-1]


def record_quality(bench, name, runs, metric):
    one, two = (run.best()[f"test_{metric}"] for run in runs)
    bench.record(f"{name}: test {metric} of one worker, {one:.4f}, less that of two", one - two, at_most=0.005)


@row
def link_workers(bench):
    """The speed of two workers against one, at the defaults for FB15K-237 and for the sparser WN18RR."""
    record_speed(bench, "FB15K-237", "link", "fb15k-237", {"epochs": 2, "valid_every": 2}, at_least=1.6)
    record_speed(bench, "WN18RR", "link", "wn18rr", {"epochs": 6, "valid_every": 6})


@row
def link_workers_small(bench):
    """The same for a small model on sampled negatives, whose epoch takes seconds."""
    small = {"pool": "2D64+E64", "loss": "logistic", "optimiser": "rowwise", "lr": 0.005, "reg": 0, "relation_loss": 0}
    settings = small | {"epochs": 6, "valid_every": 6, "holdout_limit": 100}
    record_speed(bench, "FB15K-237", "link", "fb15k-237", settings, at_least=1.5)


@row(on_request=True)
def link_workers_quality(bench):
    """Their whole trainings on FB15K-237."""
    record_quality(bench, "FB15K-237", both(bench, "link", "fb15k-237", "whole"), "mrr")


@row
def rank_workers(bench):
    """Two workers against one on Gowalla: at the defaults, which smooth and so are exact, and in partitions."""
    for name, given in {"smoothed": {}, "partitions": {"smoothing": 0}}.items():
        runs = record_speed(bench, name, "rank", "gowalla", {"cutoff": 20, **given}, at_least=1.6)
        record_quality(bench, name, runs, "recall_cut")


ENTITIES, TRIPLES, WIDTH = 1_000_000, 2_000_000, 128


def _on_loopback():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def _watch(arguments, environment=None):
    """The largest worker's peak, and the bytes sent between all processes."""
    command, peaks, before = [sys.executable, "-m", "pipelines", *map(str, arguments)], {}, _on_loopback()
    process = subprocess.Popen(command, env=environment)
    while process.poll() is None:
        for each in psutil.Process().children(recursive=True):
            with suppress(psutil.Error, OSError, IndexError):
                if each.name().startswith("ray::RayTrainW"):
                    peaks[each.pid] = high_water(each)
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.5)
    assert process.returncode == 0
    return max(peaks.values()), _on_loopback() - before


@row(on_request=True)
def worker_memory(bench):
    """A worker's peak on 6 and on 66 buckets of 200,000 triples each, over the same 100,000 entities."""
    peaks = []
    for partitions in (4, 12):
        triples, folder = 100_000 * partitions * (partitions - 1), bench.folder / str(partitions)
        write_graph(folder, 100_000, triples)
        settings = SETTINGS | {"pool": "E16", "negatives": 4, "partitions": partitions}
        peaks.append(
            _watch(["train", "link", folder, "--out", f"{folder}-run", "--workers=2", *assignments(settings)])[0]
        )
        bench.record(f"{triples:,} triples: a worker's peak", peaks[-1] / 1e9, "GB")
    bench.record("the second over the first", peaks[1] / peaks[0], "times", at_most=1.1)


@row(on_request=True)
def cluster_traffic(bench):
    """An epoch with its validation and saved model on 2, 4 and 8 workers, each on a node of a local cluster.

    Run it under .ci/isolate, where nothing else uses the loopback interface.
    """
    from pipelines import open_run
    from tests.pipelines.cluster.harness import cluster

    write_graph(data := bench.folder / "data", ENTITIES, TRIPLES)
    settings = {"pool": f"E{WIDTH}", "epochs": 1, "batch_size": 5000, "negatives": 16, "holdout_limit": 16}
    with cluster() as nodes:
        for workers in (2, 4, 8):
            for _ in range(max(2, workers // 2)):
                nodes.add_node(num_cpus=1, object_store_memory=200 << 20)
            out = bench.folder / f"run-{workers}"
            words = ["train", "link", data, "--out", out, "--workers", workers, *assignments(settings)]
            peak, sent = _watch(words, nodes.environment | {"RAY_ADDRESS": nodes.address})
            table = 4 * (WIDTH + 4) * open_run(out).summary.counts["entities"]
            bench.record(f"{workers} workers: a worker's peak", peak / 1e9, "GB")
            bench.record(f"{workers} workers: sent by all", sent / 1e9, "GB")
            bench.record(f"{workers} workers: sent, over the entities' tables", sent / table, "times")
