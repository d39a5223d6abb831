"""A cluster of several nodes and an S3 server, all on loopback.

The cluster lives in a process of its own (this module, run with `-m`), because the tests' process has its own Ray.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from pipelines.cluster.start import OFFLINE, private_home


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


class Cluster:
    def __init__(self, process, environment):
        self._process = process
        self.address, self.dashboard = self._answer()
        self.environment = environment
        """For commands that may use the cluster; it holds the token."""

    def _answer(self):
        line = self._process.stdout.readline()
        assert line, "the test cluster has ended"
        return json.loads(line)

    def _ask(self, *request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return self._answer()

    def add_node(self, **resources):
        """Returns the process id of the node's raylet, which is the parent of its workers."""
        return self._ask("add", resources)

    def remove_node(self, raylet):
        self._ask("remove", raylet)

    def in_use(self):
        """The CPUs and GPUs that something holds."""
        return self._ask("in_use", None)


@contextmanager
def cluster():
    """A head with no CPUs, the Jobs server, and a token of its own."""
    # Short, because the paths of Ray's sockets are limited to about 100 characters.
    scratch = tempfile.mkdtemp(prefix="ray", dir="/tmp")
    # A job runs `python -m pipelines`; this `python` makes that the same command with the toy task registered.
    python = Path(scratch, "python")
    python.write_text(f'#!/usr/bin/env bash\nexec "{sys.executable}" "${{@/#pipelines/tests.pipelines.toy}}"\n')
    python.chmod(0o755)
    with private_home() as home:
        environment = {
            **os.environ,
            **OFFLINE,
            **home,
            "PATH": f"{scratch}{os.pathsep}{os.environ['PATH']}",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_TMPDIR": scratch,
            "RAY_prestart_worker_first_driver": "0",
            "RAY_enable_worker_prestart": "0",
            "AWS_EC2_METADATA_DISABLED": "true",
            # A lost node is noticed in seconds, not in half a minute.
            "RAY_health_check_initial_delay_ms": "1000",
            "RAY_health_check_period_ms": "1000",
        }
        process = subprocess.Popen(
            [sys.executable, "-m", __name__], env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        try:
            yield Cluster(process, environment)
        finally:
            process.communicate(timeout=120)
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def s3_bucket():
    """Gives a function from a path to its URI."""
    import logging

    from moto.server import ThreadedMotoServer
    from pyarrow.fs import S3FileSystem

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint, bucket = "{}:{}".format(*server.get_host_and_port()), f"bucket-{secrets.token_hex(4)}"
    options = {"region": "us-east-1", "scheme": "http", "endpoint_override": endpoint}
    try:
        S3FileSystem(**options, allow_bucket_creation=True).create_dir(bucket)
        yield lambda path: f"s3://{bucket}/{path}?" + "&".join(f"{key}={value}" for key, value in options.items())
    finally:
        server.stop()


def _serve():
    import ray
    import ray.cluster_utils

    # Whatever Ray prints must stay out of the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def answer(value):
        print(json.dumps(value), file=answers, flush=True)

    head = {"num_cpus": 0, "include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": 0}
    # Jobs go through the head's agent, whose usual port the tests' own Ray may hold.
    head["dashboard_agent_listen_port"] = 0
    nodes, ours = {}, ray.cluster_utils.Cluster(initialize_head=True, head_node_args=head)
    try:
        ray.init(address=ours.address, logging_level="ERROR", log_to_driver=False)
        answer([ours.address, f"http://{ours.head_node.webui_url}"])
        for request, argument in map(json.loads, sys.stdin):
            if request == "add":
                node = ours.add_node(**argument)
                nodes[raylet := node.all_processes["raylet"][0].process.pid] = node
                answer(raylet)
            elif request == "remove":
                answer(ours.remove_node(nodes.pop(argument), allow_graceful=False))
            else:
                total, free = ray.cluster_resources(), ray.available_resources()
                held = {name: total.get(name, 0) - free.get(name, 0) for name in ("CPU", "GPU")}
                answer({name: amount for name, amount in held.items() if amount > 1e-6})
    finally:
        ray.shutdown()
        ours.shutdown()


if __name__ == "__main__":
    _serve()
