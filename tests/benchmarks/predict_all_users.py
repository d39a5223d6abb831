"""The top 10 for all MovieLens 1M users from a moved run, start-up included.

GEOSWIFT_DATA=... python tests/benchmarks/predict_all_users.py
"""

import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq

import pipelines
from pipelines.datasets import find_data

TARGET_S = 10


def predict(run, out, **environment):
    """Wall and CPU seconds of the command."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [sys.executable, "-m", "pipelines", "predict", run, "--out", out]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    with tempfile.TemporaryDirectory() as scratch:
        data, run, out = (Path(scratch, name) for name in ("data", "run", "top.parquet"))
        shutil.copytree(find_data("ml-1m").path, data, copy_function=shutil.copyfile)
        data.chmod(0o700)
        # How long a model was trained does not change the cost of scoring.
        pipelines.train("rank", data, out=run, settings={"epochs": 1})
        shutil.rmtree(data)
        run = run.rename(Path(scratch, "moved"))
        walls, cpus = zip(*(predict(run, out) for _ in range(5)), strict=True)
        cold_wall, cold_cpu = predict(run, out, NUMBA_CACHE_DIR=str(Path(scratch, "kernels")))
        print(f"{pq.read_metadata(out).num_rows:,} rows; target under {TARGET_S} s")
    print(
        f"median {statistics.median(walls):.1f} s ({min(walls):.1f} to {max(walls):.1f}), "
        f"CPU {statistics.median(cpus):.1f} s"
    )
    print(f"on a machine that has never compiled the kernels: {cold_wall:.1f} s, CPU {cold_cpu:.1f} s")


if __name__ == "__main__":
    main()
