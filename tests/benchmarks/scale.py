"""`geoswift train` for one epoch and with one thread on large generated graphs, from text files to the saved model."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tests.benchmarks.commands import assignments, run_command
from tests.benchmarks.harness import row

RELATIONS, PART_ROWS = 100, 2_500_000
SETTINGS = {"pool": "D16+E16", "epochs": 1, "batch_size": 5000, "negatives": 16, "holdout_limit": 100}


def write_graph(folder, entities, triples):
    """Uniform ends, which is the worst case for the caches. There is nothing to learn."""
    folder.mkdir()
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t")
    for part, first in enumerate(range(0, triples, PART_ROWS)):
        random, rows = np.random.default_rng(part), min(PART_ROWS, triples - first)
        columns = [random.integers(size, size=rows) for size in (entities, RELATIONS, entities)]
        pyarrow.csv.write_csv(pa.table(columns, ["head", "relation", "tail"]), folder / f"part-{part}.tsv", options)


def trained(bench, entities):
    from pipelines.runs import open_run
    from pipelines.tasks.gated import training_bytes
    from pipelines.tasks.link.task import BYTES_PER_TRIPLE

    data, out, name = bench.folder / "data", bench.folder / "run", f"{entities:,} entities, {10 * entities:,} triples"
    write_graph(data, entities, 10 * entities)
    cost = run_command("train", "link", data, "--out", out, "--cpus=1", *assignments(SETTINGS))
    run = open_run(out)
    bench.record(f"{name}: the command", cost.seconds, "s", peak_gb=cost.peak_gb)
    bench.record(f"{name}: processor time of all its processes", cost.cpu_seconds, "s")
    bench.record(f"{name}: the epoch", run.history()["train_seconds"], "s")
    bench.record(f"{name}: all processes at their peak", cost.total_gb, "GB")
    foreseen = training_bytes(
        run.summary.counts["entities"], 32, BYTES_PER_TRIPLE * run.summary.counts["train"], "rowwise"
    )
    bench.record(f"{name}: by the formula", foreseen / 1e9, "GB")
    for folder in (data, out):
        shutil.rmtree(folder)
    return cost


@row
def scale_small(bench):
    """500,000 entities and 5 million triples."""
    trained(bench, 500_000)


@row(on_request=True)
def scale_large(bench):
    """5 million entities and 50 million triples, against a tenth of that."""
    # Or compiling the kernels would count in the smaller run.
    run_command("train", "link", "umls", "--out", bench.folder / "first", "--cpus=1", *assignments(SETTINGS))
    small, large = (trained(bench, entities) for entities in (500_000, 5_000_000))
    bench.record("growth in time", large.seconds / small.seconds, "times", at_most=12)
    bench.record("growth in processor time", large.cpu_seconds / small.cpu_seconds, "times", at_most=12)
    bench.record("growth in memory", large.total_gb / small.total_gb, "times", at_most=12)
