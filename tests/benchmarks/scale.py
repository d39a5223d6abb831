"""The command line on large generated graphs, from text files to answers."""

import shutil
from contextlib import suppress

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv

from tests.benchmarks.commands import assignments, run_command
from tests.benchmarks.harness import row

RELATIONS, PART_ROWS = 100, 2_500_000
SETTINGS = {"pool": "D16+E16", "epochs": 1, "batch_size": 5000, "negatives": 16, "holdout_limit": 100}
SETTINGS |= {"loss": "logistic", "optimiser": "rowwise", "lr": 0.005, "scale": 4.0}


def write_graph(folder, entities, triples):
    """Uniform ends, which is the worst case for the caches. There is nothing to learn."""
    folder.mkdir()
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t")
    for part, first in enumerate(range(0, triples, PART_ROWS)):
        random, rows = np.random.default_rng(part), min(PART_ROWS, triples - first)
        columns = [random.integers(size, size=rows) for size in (entities, RELATIONS, entities)]
        pyarrow.csv.write_csv(pa.table(columns, ["head", "relation", "tail"]), folder / f"part-{part}.tsv", options)


def answered(bench, name, out, at_most):
    import pyarrow.parquet as pq

    from pipelines import open_run
    from pipelines.tasks.link.task import load_of

    run, queries = open_run(out), bench.folder / "queries.tsv"
    ids = pq.read_table(next(out.rglob("models/*/entities.parquet")))["id"][:100].to_pylist()
    queries.write_text("".join(f"{entity}\t0\t?\n" for entity in ids))
    commands = {"predict": (queries, "--out", bench.folder / "answers.parquet"), "evaluate": ()}
    commands["export"] = "--out", bench.folder / "export"
    for command, arguments in commands.items():
        cost = run_command(command, out, *arguments)
        bench.record(f"{name}: {command}, processor time", cost.cpu_seconds, "s")
        bench.record(f"{name}: {command}, peak", cost.peak_gb, "GB", at_most=at_most)
    assert pq.read_table(bench.folder / "answers.parquet").num_rows == 1000
    shutil.rmtree(bench.folder / "export")
    return load_of(run.settings(), run.summary.counts["entities"], run.summary.counts["train"])


def trained(bench, entities, workers):
    data, out = bench.folder / "data", bench.folder / "run"
    name = f"{entities:,} entities, {10 * entities:,} triples, {workers} worker(s)"
    write_graph(data, entities, 10 * entities)
    cost = run_command("train", "link", data, "--out", out, "--cpus=1", "--workers", workers, *assignments(SETTINGS))
    bench.record(f"{name}: train", cost.seconds, "s")
    bench.record(f"{name}: train, processor time", cost.cpu_seconds, "s")
    bench.record(f"{name}: train, the largest process", cost.peak_gb, "GB", at_most=4)
    bench.record(f"{name}: train, all processes", cost.total_gb, "GB")
    load = answered(bench, name, out, 4)
    bench.record(f"{name}: a worker by the formula", load.needed(2 * workers * (workers > 1), workers) / 1e9, "GB")
    for folder in (data, out):
        shutil.rmtree(folder)


@row
def scale_small(bench):
    """500,000 entities and 5 million triples, held whole."""
    trained(bench, 500_000, 1)


@row(on_request=True)
def scale_large(bench):
    """5 million entities and 50 million triples, on two workers."""
    trained(bench, 5_000_000, 2)


@row(on_request=True)
def scale_beyond(bench):
    """Weights of three times `memory_gb`. The command is killed after its first epoch, and run again. 50 GB of disk."""
    from pipelines import open_run
    from pipelines.base import storage
    from pipelines.engine.trials.checkpoint import epochs_saved

    cap, entities, width = 1.5, 1_200_000, 1000
    data, out = bench.folder / "data", bench.folder / "run"
    write_graph(data, entities, 2 * entities)
    settings = SETTINGS | {"pool": f"E{width}", "epochs": 2, "batch_size": 500, "memory_gb": cap, "holdout_limit": 50}
    command = "train", "link", data, "--out", out, "--cpus=1", *assignments(settings)

    def killed_once_saved():
        if saved := epochs_saved(storage.locate(out / "checkpoints" / "000001")):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    process.kill()
        return saved

    first = run_command(*command, until=killed_once_saved)
    saved = (out / "checkpoints" / "000001" / "checkpoint.json").read_text()
    second, run = run_command(*command), open_run(out)
    times = run.history()["train_seconds"].tolist()
    assert len(times) == 2
    assert repr(times[0]) in saved, "the first epoch was run again"
    bench.record("weights over the cap", 4e-9 * width * run.summary.counts["entities"] / cap, "times", at_least=3)
    bench.record("an epoch", times, "s")
    bench.record("train, processor time", first.cpu_seconds + second.cpu_seconds, "s")
    bench.record("train until the kill, the largest process", first.peak_gb, "GB", at_most=cap)
    bench.record("train from the checkpoint, the largest process", second.peak_gb, "GB", at_most=cap)
    answered(bench, "then", out, cap)
