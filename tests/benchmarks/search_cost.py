"""What Ray and the run folder add to a trial.

python -m tests.benchmarks.search_cost codex [TRIALS]   a link search beside the same trainings in a bare loop
python -m tests.benchmarks.search_cost many             500 tiny trials, and reading 10,000 rows
"""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import psutil

from pipelines import storage
from pipelines.cluster.start import ray_session
from pipelines.datasets import find_data
from pipelines.registry import TASKS, get_task
from pipelines.runs.layout import Layout
from pipelines.runs.writer import read_plans
from pipelines.searching import search
from pipelines.task import Worker
from pipelines.trials.loop import use_threads
from tests.pipelines.toy import REFERENCE


def ended_at(out):
    return sorted(file.stat().st_mtime for file in (out / "results").glob("0?????.parquet"))


def watched(action, sample, every):
    """The result of `action`, and those of `sample`, which is called all the while. Raises what `sample` raised."""
    done = threading.Event()

    def watch():
        return [sample() for _ in iter(lambda: done.wait(every), True)]

    with ThreadPoolExecutor(1) as pool:
        samples = pool.submit(watch)
        try:
            result = action()
        finally:
            done.set()
    return result, samples.result()


def codex(folder, trials=20):
    """One trial at a time on one thread, unpruned, so that both sides do the same work."""
    out, trials, settings = folder / "run", int(trials), {"epochs": 4, "pool": "2D16+E16"}

    def run():
        with ray_session(num_cpus=1):
            return search("link", "codex-s", out=out, settings=settings, trials=trials, seeds=0, prune=False)

    began = time.time()
    found, counts = watched(run, lambda: len(pd.read_parquet(out / "results")) if ended_at(out) else 0, 1.0)
    wall, ends, rows = time.time() - began, ended_at(out), found.rows()

    task, bare, plans = get_task("link"), [], list(read_plans(Layout(found.location)).values())
    (prepared,) = (file.parent for file in (folder / "cache" / "prepared").glob("*/prepared.json"))
    shards = storage.locate(prepared / storage.read_json(storage.locate(prepared / "prepared.json"))["folder"])
    use_threads(1)
    data = task.load(shards, Worker())
    for plan in plans:
        began = time.time()
        list(task.start(data, task.settings(**plan.settings), Worker()).epochs())
        bare.append(time.time() - began)

    # The first trial of each side also loads the compiled kernels.
    steady = ends[-1] - ends[0]
    added = (steady - sum(row["seconds"] for row in rows[1:])) / (trials - 1)
    print(f"{len(rows)} trials on {find_data('codex-s').path}; pandas saw {len(set(counts))} sizes of the table")
    print(f"Ray's cost a trial: {added:.3f} s (target: under 1 s)")
    print(f"Once, for starting Ray, preparing the data and the first trial: {wall - steady:.1f} s")
    print(f"Later trials: {steady:.1f} s; the same in a bare loop: {sum(bare[1:]):.1f} s")
    print(f"Ray and the run folder add {steady / sum(bare[1:]) - 1:.1%} (target: under 10%)")


def many(folder, trials=500):
    TASKS["toy"], out = REFERENCE, folder / "run"
    (folder / "numbers.txt").write_text("1 2 3")
    _, samples = watched(
        lambda: search("toy", folder / "numbers.txt", out=out, trials=trials, seeds=0),
        lambda: (time.time(), psutil.Process().memory_info().rss / 2**20),
        0.5,
    )
    ends = ended_at(out)
    for first in range(0, trials, 100):
        part = ends[first : first + 100]
        # The first few include the start of the second process.
        cost = (part[-1] - part[9]) / 90
        memory = max(size for at, size in samples if at <= part[-1])
        print(f"Trials {first + 1}-{first + 100}: {cost:.3f} s a trial, driver {memory:.0f} MiB (target: both flat)")

    runs = [shutil.copytree(out, folder / f"copy-{number}") for number in range(10_000 // trials)]
    began = time.time()
    command = [sys.executable, "-m", "pipelines", "results", *runs, "--format", "csv"]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.count(b"\n") - 1
    print(f"results on {lines:,} rows, start-up included: {time.time() - began:.2f} s (target: under 3 s)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GEOSWIFT_CACHE"] = f"{scratch}/cache"
        {"codex": codex, "many": many}[sys.argv[1]](Path(scratch), *sys.argv[2:])
