"""What Ray and the run folder add to a search."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import psutil

from tests.benchmarks.commands import run_command
from tests.benchmarks.harness import Contender, row

TRIALS = 50


def ended_at(out):
    return sorted(file.stat().st_mtime for file in (out / "results").glob("0?????.parquet"))


def bare_loop(trainings, began):
    """From the start of the process, with the same reader: each training for as many epochs as its trial ran."""
    from geoselect import Graph, LinkSettings, LinkTraining
    from tests.benchmarks.link_speed import coded

    data = coded("link", "codex-s")
    graph = Graph(*data.sizes[:2], data.splits["train"], data.splits["valid"])
    for given, epochs, mrr in trainings:
        training = LinkTraining(graph, LinkSettings(**{name: given[name] for name in LinkSettings.model_fields}))
        list(islice(training.epochs(), epochs))
        if training.best.valid["mrr"] != mrr:
            raise RuntimeError(f"The bare loop did other work than the trial with {given}")
    yield {"seconds": time.time() - began}


@row(on_request=True)
def search_ray(bench):
    """The default search of 50 trials on CoDEx-S, one at a time, beside the same trainings in a bare loop."""
    from pipelines.runs import open_run
    from pipelines.runs.layout import RunLayout
    from pipelines.runs.writer import read_plans

    out = bench.folder / "run"
    cost = run_command("search", "link", "codex-s", "--out", out, f"--trials={TRIALS}", "--seeds=0", "--parallel=1")
    run, ends = open_run(out), ended_at(out)
    rows, plans = run.rows(), read_plans(RunLayout(run.location))
    trainings = [(plans[row["trial"]].settings, row["epochs_run"], row["valid_mrr"]) for row in rows]
    bare = bench.compare({"bare": Contender(bare_loop, trainings, time.time())}, rounds=1)["bare"]["seconds"]
    inside = [row["seconds"] for row in rows]
    between = ends[-1] - ends[0] - sum(inside[1:])
    bench.record(f"geoswift search, {sum(row['epochs_run'] for row in rows)} epochs", cost.seconds, "s")
    bench.record("of that, starting and ending", cost.seconds - sum(inside) - between, "s")
    bench.record("of that, between trials, for each", between / (TRIALS - 1), "s", at_most=1)
    bench.record("the bare loop", bare, "s")
    bench.record("Ray and the run folder add", 100 * (cost.seconds / bare - 1), "%", at_most=10)


def watched(action, sample, every):
    """The results of `sample`, which is called all the while that `action` runs."""
    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        samples = pool.submit(lambda: [sample() for _ in iter(lambda: done.wait(every), True)])
        try:
            action()
        finally:
            done.set()
    return samples.result()


@row
def search_many(bench):
    """500 trivial trials, whose cost and memory should not grow, and `results` on 10,000 rows."""
    from pipelines.api.searching import search
    from pipelines.tasks.registry import TASKS
    from tests.pipelines.toy import REFERENCE

    TASKS["toy"], out, data = REFERENCE, bench.folder / "run", bench.folder / "numbers.txt"
    data.write_text("1 2 3")
    samples = watched(
        lambda: search("toy", data, out=out, trials=500, seeds=0),
        lambda: (time.time(), psutil.Process().memory_info().rss / 1e9),
        0.5,
    )
    # The first ten include the start of the other processes.
    for first, last in ((10, 100), (400, 500)):
        ends = ended_at(out)[first - 1 : last]
        memory = max(size for at, size in samples if at <= ends[-1])
        bench.record(f"trials {first + 1} to {last}, each", (ends[-1] - ends[0]) / (last - first), "s", peak_gb=memory)

    runs = [shutil.copytree(out, bench.folder / f"copy-{number}") for number in range(20)]
    taken = [run_command("results", *runs, "--format=csv").seconds for _ in range(bench.rounds)]
    bench.record("geoswift results on 10,000 rows in 20 runs", taken, "s", at_most=3)
