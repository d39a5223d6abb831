"""What `submit`, `jobs` and the storage probe make of a cluster that is slow, broken or of another version."""

import os
import signal
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import ray
from ray.job_submission import JobStatus

from pipelines import GeoswiftError, UserError, cli
from pipelines.cluster import jobs, reach
from tests.pipelines.cluster.harness import wait_until

NODE = {"NodeID": "a", "NodeManagerAddress": "10.0.0.7", "Alive": True}


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setattr("ray.job_submission.JobSubmissionClient", made := Mock())
    return made.return_value


def details(status, code=None, message=""):
    known = {"submission_id": "job", "start_time": 0, "metadata": {}, "entrypoint": "x"}
    return SimpleNamespace(status=status, driver_exit_code=code, message=message, **known)


def test_a_stopped_job_leaves_no_copy_behind(tmp_path):
    (tmp_path / "job").mkdir()
    (scratch := tmp_path / "scratch").mkdir()
    command, environment = jobs._IN_A_COPY + "touch started && sleep 60", os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, shell=True, cwd=tmp_path / "job", env=environment, process_group=0) as shell:
        wait_until(lambda: list(scratch.glob("*/started")))
        os.killpg(shell.pid, signal.SIGTERM)
    assert (shell.returncode, list(scratch.iterdir())) == (143, [])


def test_stopping_a_pending_job_says_why_it_is_still_there(client, monkeypatch, capsys):
    monkeypatch.setattr(jobs, "_STOPPING_S", 0)
    client.get_job_info.return_value = details(JobStatus.PENDING)
    assert cli.run(["jobs", "stop", "job"]) == 0
    assert "has not started yet" in capsys.readouterr().err


def test_waiting_shows_why_a_job_never_started_though_its_log_is_not_empty(client, capsys):
    client.get_job_info.return_value = details(JobStatus.FAILED, message="Job supervisor actor failed to start")
    client.tail_job_logs.side_effect, client.get_job_logs.return_value = OSError, "Runtime env is setting up."
    assert cli.run(["jobs", "logs", "job", "--follow"]) == 1
    assert "failed to start" in capsys.readouterr().err


def test_a_cluster_with_another_ray_is_refused(client):
    def run_probe(entrypoint):
        done = subprocess.run(
            entrypoint.replace("python", sys.executable, 1), shell=True, capture_output=True, text=True
        )
        client.get_job_info.return_value = details(
            JobStatus.FAILED if done.returncode else JobStatus.SUCCEEDED, done.returncode
        )
        client.get_job_logs.return_value = done.stdout

    client.submit_job.side_effect, cluster = run_probe, jobs.Jobs("http://127.0.0.1:1")
    assert not cluster._lacks(jobs._requirements()[:1])
    assert cluster._lacks([jobs._requirements()[0], "no-such-package"])
    with pytest.raises(UserError, match=f"runs Ray {ray.__version__}, and geoswift needs <2;"):
        cluster._lacks(["ray[default]<2", "no-such-package"])


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (ray.exceptions.GetTimeoutError(), "does not answer"),
        (ray.exceptions.RuntimeEnvSetupError("pip\nNo matching distribution"), "packages: No matching distribution"),
    ],
)
def test_only_a_lost_node_is_excused_from_the_probe(monkeypatch, error, message):
    monkeypatch.setattr(reach, "PATIENCE_S", -1)
    for name, mock in {"get": Mock(side_effect=error), "cancel": Mock(), "nodes": lambda: [NODE]}.items():
        monkeypatch.setattr(ray, name, mock)
    with pytest.raises(GeoswiftError, match=message):
        reach._answer(None, NODE)
    monkeypatch.setattr(ray, "get", Mock(side_effect=ray.exceptions.GetTimeoutError))
    monkeypatch.setattr(ray, "nodes", lambda: [NODE | {"Alive": False}])
    assert reach._answer(None, NODE) is None
