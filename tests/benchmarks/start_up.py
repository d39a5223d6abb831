"""Short commands, which are mostly start-up. Each runs in a new process; "cold" has no compiled kernels yet."""

import shutil
import subprocess
import sys

import pyarrow.parquet as pq

from tests.benchmarks.commands import assignments, run_command
from tests.benchmarks.harness import row, seconds


def cold(bench):
    return {"NUMBA_CACHE_DIR": str(bench.folder / "kernels")}


@row
def start_help(bench):
    """`geoswift --help`."""

    def ask():
        subprocess.run([sys.executable, "-m", "pipelines", "--help"], check=True, capture_output=True)

    bench.record("geoswift --help", [seconds(ask) for _ in range(3 * bench.rounds)], "s", at_most=0.3)


@row
def start_train(bench):
    """A `train` with next to nothing to do: one epoch on UMLS, whose files are read each time."""
    command = ["train", "link", "umls", *assignments({"epochs": 1, "pool": "E16"})]
    for name, most in (("cold", 25), ("warm", 5)):
        costs = []
        for turn in range(bench.rounds):
            env = {"NUMBA_CACHE_DIR": str(bench.folder / f"kernels-{turn}")}
            env["GEOSWIFT_CACHE"] = str(bench.folder / f"cache-{name}-{turn}")
            costs.append(run_command(*command, "--out", bench.folder / f"{name}-{turn}", env=env))
        taken = [cost.seconds for cost in costs]
        bench.record(f"geoswift train, {name}", taken, "s", at_most=most, peak_gb=costs[-1].peak_gb)
        bench.record(f"processor time of all its processes, {name}", [cost.cpu_seconds for cost in costs], "s")


@row
def start_predict(bench):
    """The top 10 for all MovieLens 1M users, from a moved run whose training files are gone."""
    from pipelines.data.datasets import find_data

    data, run, out = (bench.folder / name for name in ("data", "run", "top.parquet"))
    shutil.copytree(find_data("ml-1m").path, data, copy_function=shutil.copyfile)
    data.chmod(0o700)
    # How long a model was trained does not change the cost of scoring.
    run_command("train", "rank", data, "--out", run, "--set=epochs=1", "--set=split=random", "--set=low_ratings=like")
    shutil.rmtree(data)
    command = ["predict", run.rename(bench.folder / "moved"), "--out", out]
    costs = [run_command(*command) for _ in range(bench.rounds)]
    figure = f"geoswift predict, {pq.read_metadata(out).num_rows:,} rows"
    bench.record(figure, [cost.seconds for cost in costs], "s", at_most=10, peak_gb=costs[-1].peak_gb)
    bench.record(f"{figure}, cold", run_command(*command, env=cold(bench)).seconds, "s", at_most=10)


@row(on_request=True)
def start_demo(bench):
    """`geoswift demo`, as after an installation, and then once more."""
    for name in ("cold", "warm"):
        cost = run_command("demo", "--out", bench.folder / name, env=cold(bench))
        bench.record(f"geoswift demo, {name}", cost.seconds, "s", at_most=180, peak_gb=cost.peak_gb)
        bench.record(f"processor time of all its processes, {name}", cost.cpu_seconds, "s")
