"""Helpers for tests that run the toy task."""

import json
import os
import subprocess
import sys


def events(trace, kind="epoch"):
    lines = trace.read_text().split("\n")[:-1] if trace.exists() else []
    return [line for line in map(json.loads, lines) if line["event"] == kind]


def start_command(*arguments, environment=None, cwd=None, stderr=subprocess.PIPE):
    """The command in a process of its own; by default it joins this process's Ray."""
    if environment is None:
        import ray

        environment = {**os.environ, "RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    command = [sys.executable, "-m", "tests.pipelines.toy", *map(str, arguments)]
    return subprocess.Popen(command, env=environment, cwd=cwd, stdout=subprocess.PIPE, stderr=stderr, text=True)


def run_command(*arguments, environment=None, cwd=None):
    process = start_command(*arguments, environment=environment, cwd=cwd)
    out, err = process.communicate(timeout=600)
    return subprocess.CompletedProcess(arguments, process.returncode, out, err)
