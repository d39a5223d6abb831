"""The one place that starts Ray. An embedded Ray opens no connection off the machine."""

from __future__ import annotations

import logging
import os
import resource
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import psutil

from pipelines.base import progress
from pipelines.base.errors import UserError
from pipelines.base.imports import python_path
from pipelines.cluster import private

OFFLINE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    # Listen on loopback, instead of finding this machine's address by a route look-up to a public resolver.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
_EMBEDDED = {
    # Our workers need their own HOME, so those that Ray starts in advance would go unused.
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_worker_prestart": "0",
    # Ray would lower the workers' priority, so that any other program on the machine starves them.
    "RAY_worker_niceness": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
_LONGEST_TMPDIR = 34
"""Ray adds 69 characters for its sockets, whose paths end at 103."""


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def will_embed() -> bool:
    """Whether `ray_session` would start a Ray of its own."""
    running = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return not running and os.environ.get("RAY_ADDRESS", "local") in ("", "local")


def this_machine() -> list[Mapping[str, float]]:
    """As the one node of a Ray that is not started. The count heeds a container's limit."""
    from joblib import cpu_count

    return [{"CPU": cpu_count()}]


@contextmanager
def ray_session(*, dashboard: bool = False, **resources: Any) -> Iterator[None]:
    """Use the Ray that is running, or join `$RAY_ADDRESS`, or start one here; end only what was started.

    `dashboard` and `resources` (arguments of `ray.init`, such as `num_cpus`) apply to a Ray that is started here.
    """
    if will_embed():
        with _embedded(dashboard, resources):
            yield
        return
    import ray

    if ray.is_initialized():
        yield
        return
    if os.environ["RAY_ADDRESS"].lower().startswith(("http://", "https://")):
        raise UserError(
            "RAY_ADDRESS is a dashboard's URL; send the command there with geoswift submit --address URL, "
            "or set RAY_ADDRESS to the head's HOST:PORT, or unset it to run on this machine."
        )
    try:
        ray.init(job_config=private.job_config(), logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise UserError(f"Cannot join the cluster in RAY_ADDRESS; unset it to run on this machine: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def private_home() -> Iterator[dict[str, str]]:
    """The environment for Ray's own processes.

    A head probes three clouds' metadata services unless its HOME holds `ray_bootstrap_config.yaml`.
    """
    with tempfile.TemporaryDirectory(prefix="geoswift-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        yield {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}


def _within_limits() -> tuple[dict[str, str], dict[str, Any]]:
    """Variables and arguments for a Ray under a long temporary path, or under `ulimit -v`."""
    variables: dict[str, str] = {}
    arguments: dict[str, Any] = {}
    folder = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    if len(os.fsencode(folder)) > _LONGEST_TMPDIR:
        variables["RAY_TMPDIR"], arguments["object_spilling_directory"] = "/tmp", os.path.join(folder, "ray-spilled")
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        # Every process maps the whole object store, and would reserve 64 MB for each of its threads.
        variables["MALLOC_ARENA_MAX"] = "2"
        arguments["object_store_memory"] = max(80 << 20, min(limit, psutil.virtual_memory().available) // 8)
    return variables, arguments


@contextmanager
def _embedded(dashboard: bool, resources: Mapping[str, Any]) -> Iterator[None]:
    progress.say("Starting Ray on this machine")
    variables, fitted = _within_limits()
    with environment({**OFFLINE, **_EMBEDDED, **variables}), private_home() as own:
        import ray

        private.confine()
        token = Path.home() / ".ray" / "auth_token"
        if token.exists() and not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
            own["RAY_AUTH_TOKEN_PATH"] = str(token)
        own["PYTHONPATH"] = python_path()
        # Workers need the real HOME for credentials and caches.
        home = {"HOME": str(Path.home())}
        try:
            with environment(own), nullcontext() if dashboard else private.without_dashboard():
                ray.init(
                    address="local",
                    include_dashboard=dashboard,
                    job_config=private.job_config(),
                    runtime_env={"env_vars": home},
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                    **{**fitted, **resources},
                )
            yield
        finally:
            ray.shutdown()
