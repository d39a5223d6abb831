"""The memory of preparing a large tensor, from text files to its shards."""

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tests.benchmarks.commands import run_command
from tests.benchmarks.harness import row

SHAPE, PART_ROWS = {"sample": 100_000, "word": 10_000, "hour": 1000}, 2_000_000


def prepared(bench, parts):
    """`geoswift train`, stopped once the shards are written."""
    (data := bench.folder / f"data{parts}").mkdir()
    for part in range(parts):
        random = np.random.default_rng(part)
        columns = {name: random.integers(size, size=PART_ROWS) for name, size in SHAPE.items()}
        pyarrow.csv.write_csv(pa.table(columns | {"value": np.ones(PART_ROWS)}), data / f"part-{part}.csv")
    cache, out = bench.folder / f"cache{parts}", bench.folder / f"run{parts}"
    arguments = "train", "tensor", data, "--out", out, "--set=cost=none"
    cost = run_command(
        *arguments, env={"GEOSWIFT_CACHE": str(cache)}, until=lambda: any(cache.glob("*/*/prepared.json"))
    )
    bench.record(f"{parts * PART_ROWS:,} rows: processor time of all processes", cost.cpu_seconds, "s")
    bench.record(f"{parts * PART_ROWS:,} rows: the largest process", cost.peak_gb, "GB")
    return cost.peak_gb


@row(on_request=True)
def tensor_prepare(bench):
    """4 and 20 million uniform rows."""
    small, large = (prepared(bench, parts) for parts in (2, 10))
    bench.record("growth of the largest process", large / small, "times", at_most=1.5)
