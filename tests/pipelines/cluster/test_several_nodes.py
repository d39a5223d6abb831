"""One cluster of several nodes, with the Jobs server and an S3 server."""

import urllib.error
import urllib.request

import pandas as pd
import pytest
from pyarrow.fs import FileSelector

from pipelines.base import storage
from pipelines.engine.trials.checkpoint import epochs_saved
from pipelines.runs import open_run
from tests.pipelines.cluster import harness
from tests.pipelines.cluster.harness import wait_until
from tests.pipelines.toy_runs import events, run_command, start_command


@pytest.fixture(scope="module")
def cluster():
    with harness.cluster() as started:
        yield started


@pytest.fixture(scope="module")
def s3():
    with harness.s3_bucket() as uri:
        yield uri


def on(cluster, *arguments):
    return run_command(*arguments, environment=cluster.environment | {"RAY_API_SERVER_ADDRESS": cluster.dashboard})


def joined(cluster):
    return cluster.environment | {"RAY_ADDRESS": cluster.address}


def test_a_request_without_the_token_is_refused(cluster):
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{cluster.dashboard}/api/jobs/")
    without = {name: value for name, value in cluster.environment.items() if name != "RAY_AUTH_TOKEN"}
    refused = run_command("jobs", "list", "--address", cluster.dashboard, environment=without)
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert "RAY_AUTH_TOKEN" in refused.stderr


def test_a_job_that_can_never_fit_fails_at_once_and_waiting_gives_its_status(cluster, s3, numbers):
    refused = on(cluster, "submit", "--wait", "--", "train", "toy", numbers, "--out", s3("never"), "--workers", "64")
    assert refused.returncode == 2
    assert "A trial needs 64 worker(s)" in refused.stderr


def test_a_submitted_search_outlives_a_node_and_leaves_its_table_on_s3(cluster, s3, numbers, tmp_path):
    first, trace = cluster.add_node(num_cpus=1), tmp_path / "trace"
    (tmp_path / "search.yaml").write_text(f"epochs: 8\npause: 0.4\ntrace: {trace}\n")
    job = [
        "search",
        "toy",
        numbers,
        "--out",
        s3("run"),
        "--config",
        tmp_path / "search.yaml",
        "--trials=2",
        "--seeds=1",
    ]
    submitted = on(cluster, "submit", "--", *job)
    assert submitted.returncode == 0, submitted.stderr
    name, run = submitted.stdout.strip(), storage.locate(s3("run"))

    wait_until(lambda: epochs_saved(storage.child(run, "checkpoints", "000001")))
    cluster.remove_node(first)
    saved = epochs_saved(storage.child(run, "checkpoints", "000001"))
    second = cluster.add_node(num_cpus=1)
    followed = on(cluster, "jobs", "logs", name, "--follow")
    cluster.remove_node(second)

    assert followed.returncode == 0, followed.stderr
    assert "Trial 1 lost a worker" in followed.stderr
    table = pd.read_parquet(f"{run.path}/results", filesystem=run.filesystem)
    assert table[["trial", "status", "epochs_run"]].to_numpy().tolist() == [[n, "complete", 8] for n in (1, 2, 3)]
    # The new node may take the waiting trial before the interrupted one.
    interrupted = [event for event in events(trace) if event["x"] == events(trace)[0]["x"]]
    assert next(event["epoch"] for event in interrupted if event["node"] == second) == saved + 1
    assert open_run(s3("run")).model().arrays
    assert storage.names(storage.child(run, "checkpoints")) == []
    assert "succeeded" in next(line for line in on(cluster, "jobs", "list").stdout.splitlines() if name in line)

    files = [file for file in run.filesystem.get_file_info(FileSelector(run.path, recursive=True)) if file.is_file]
    written = followed.stderr.encode() + b"".join(run.filesystem.open_input_stream(f.path).read() for f in files)
    for secret in ("RAY_AUTH_TOKEN", "AWS_SECRET_ACCESS_KEY"):
        assert cluster.environment[secret].encode() not in written


def test_trials_share_declared_gpus_and_free_them(cluster, numbers, tmp_path):
    node = cluster.add_node(num_cpus=4, num_gpus=1)
    trace = tmp_path / "trace"
    options = [
        "--gpu",
        "--trials-per-gpu=2",
        "--seeds=0",
        "--set=pause=0.2",
        "--set=epochs=9999",
        f"--set=trace={trace}",
    ]
    driver = start_command("search", "toy", numbers, "--out", tmp_path / "run", *options, environment=joined(cluster))
    wait_until(lambda: len({event["pid"] for event in events(trace)}) == 2)
    assert cluster.in_use() == {"CPU": 2, "GPU": 1}
    assert {(event["device"], event["gpus"]) for event in events(trace)} == {("cuda", "0")}
    driver.terminate()
    driver.communicate()
    wait_until(lambda: not cluster.in_use())
    cluster.remove_node(node)


def test_storage_that_a_node_cannot_reach_is_refused_before_any_trial(cluster, numbers, tmp_path):
    node = cluster.add_node(num_cpus=1)
    # This path is another folder in every process with another working directory, as a disk is on every machine.
    out = f"/proc/self/cwd/{tmp_path.name}"
    refused = run_command("search", "toy", numbers, "--out", out, environment=joined(cluster), cwd=tmp_path)
    cluster.remove_node(node)
    assert refused.returncode == 2, refused.stderr
    assert "cannot read and write" in refused.stderr
