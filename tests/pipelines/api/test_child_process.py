"""`train` where no Ray runs. Another test's Ray may run in this process, so each has a process of its own."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import psutil
import pytest

from pipelines.base import storage
from pipelines.engine.trials.checkpoint import epochs_saved
from pipelines.runs import open_run
from pipelines.tasks.registry import get_task
from tests.pipelines.cluster.harness import wait_until
from tests.pipelines.toy_runs import events, run_command, start_command

CALLER = """
import json, os, sys, pipelines
before = dict(os.environ)
run = pipelines.train("rank", sys.argv[1], out=sys.argv[2], settings={"model": "popularity"})
import psutil
changed = [name for name in os.environ if os.environ[name] != before.get(name) and not name.startswith("KMP_")]
loaded = sorted({"ray", "torch"} & sys.modules.keys())
print(json.dumps([run.best()["status"], loaded, changed, len(psutil.Process().children())]))
"""


def test_small_data_is_trained_without_ray_and_leaves_its_caller_as_it_was(tmp_path):
    data, _ = get_task("rank").demo(tmp_path)
    said = subprocess.check_output([sys.executable, "-c", CALLER, data, tmp_path / "run"], text=True)
    assert json.loads(said) == ["complete", [], [], 0]


def test_a_child_process_is_replaced_if_killed_and_ends_with_its_driver(numbers, tmp_path):
    trace, out = tmp_path / "trace", tmp_path / "run"
    command = ["train", "toy", numbers, "--out", out, "--cpus=1", "--set=epochs=14", "--set=pause=0.25"]
    command.append(f"--set=trace={trace}")

    def worker_with_a_checkpoint(after):
        folder = storage.locate(out / "checkpoints" / "000001")
        wait_until(lambda: epochs_saved(folder) > after)
        return psutil.Process(events(trace)[-1]["pid"]), epochs_saved(folder)

    driver = start_command(*command, environment=os.environ)
    first, saved = worker_with_a_checkpoint(0)
    first.kill()
    second, _ = worker_with_a_checkpoint(saved)
    assert (second.pid != first.pid, second.ppid()) == (True, driver.pid)
    driver.send_signal(signal.SIGKILL)
    assert "lost a worker" in driver.communicate()[1]
    with suppress(psutil.NoSuchProcess):
        wait_until(lambda: second.status() == psutil.STATUS_ZOMBIE)
    assert 14 not in [event["epoch"] for event in events(trace)]

    assert run_command(*command, environment=os.environ).returncode == 0
    draws = [np.random.default_rng([0, epoch, 0]).random(3) for epoch in range(1, 15)]
    np.testing.assert_allclose(open_run(out).model().arrays["weights"], 6 * np.sum(draws, axis=0))
    assert [event["epoch"] for event in events(trace)].count(1) == 1
    assert {tuple(event["threads"]) for event in events(trace)} == {(1,)}


@pytest.mark.parametrize(("model", "reason"), [("raises", "KeyError: 'planted'"), ("diverges", "diverged")])
def test_a_child_process_error_is_the_commands(numbers, tmp_path, model, reason):
    ended = run_command("train", "toy", numbers, "--out", tmp_path, f"--set=model={model}", environment=os.environ)
    assert (ended.returncode, reason in ended.stderr) == (1, True), ended.stderr
