"""Several Ray Train workers against one, with a thread each."""

import subprocess
import sys
from contextlib import suppress

import numpy as np
import psutil

from tests.benchmarks.commands import assignments, high_water
from tests.benchmarks.harness import row
from tests.benchmarks.scale import write_graph


def two_against_one(bench, task, data, metric, settings=None, name="", **target):
    """Whole trainings. Their first epoch may compile, and is left out of the time."""
    import pipelines

    runs = [
        pipelines.train(
            task, data, out=bench.folder / f"{data}{name}-{count}", settings=settings, workers=count, cpus=1
        )
        for count in (1, 2)
    ]
    (one, two), name = (run.history()["train_seconds"][1:].to_numpy() for run in runs), data + name
    for count, (run, times) in enumerate(zip(runs, (one, two), strict=True), 1):
        bench.record(f"{name}: an epoch, {count} worker(s)", times, "s")
        bench.record(f"{name}: test {metric} x 1000, {count} worker(s)", 1000 * run.best()[f"test_{metric}"])
    bench.record(f"{name}: speed, two over one", np.median(one) / np.median(two), "times", **target)
    loss = runs[0].best()[f"test_{metric}"] - runs[1].best()[f"test_{metric}"]
    bench.record(f"{name}: {metric} lost", loss, at_most=0.005 if target else None)


@row
def link_workers(bench):
    """Two workers against one at the defaults for FB15K-237."""
    two_against_one(bench, "link", "fb15k-237", "mrr", at_least=1.6)


@row
def link_workers_sparse(bench):
    """The same for WN18RR, where each entity has few triples."""
    two_against_one(bench, "link", "wn18rr", "mrr")


@row
def rank_workers(bench):
    """Two workers against one on Gowalla: at the defaults, which smooth and so are exact, and in partitions."""
    two_against_one(bench, "rank", "gowalla", "recall_cut", {"cutoff": 20}, at_least=1.6)
    two_against_one(bench, "rank", "gowalla", "recall_cut", {"cutoff": 20, "smoothing": 0}, " unsmoothed", at_least=1.6)


ENTITIES, TRIPLES, WIDTH = 1_000_000, 2_000_000, 128


def _on_loopback():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def _watch(cluster, arguments):
    """The largest worker's peak, and the bytes sent between all processes."""
    command, peaks, before = [sys.executable, "-m", "pipelines", *map(str, arguments)], {}, _on_loopback()
    process = subprocess.Popen(command, env=cluster.environment | {"RAY_ADDRESS": cluster.address})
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
            peak, sent = _watch(
                nodes, ["train", "link", data, "--out", out, "--workers", workers, *assignments(settings)]
            )
            table = 4 * (WIDTH + 4) * open_run(out).summary.counts["entities"]
            bench.record(f"{workers} workers: a worker's peak", peak / 1e9, "GB")
            bench.record(f"{workers} workers: sent by all", sent / 1e9, "GB")
            bench.record(f"{workers} workers: sent, over the entities' tables", sent / table, "times")
