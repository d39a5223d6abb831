"""The one file that touches Ray's private names. docs/architecture.md says what each buys.

A name that only saves time may be missing: Ray then does as it would, after a warning. One that keeps an embedded Ray
to itself may not.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

from pipelines.base import progress
from pipelines.base.errors import GeoswiftError

_AGENT_PORTS = ("METRICS_AGENT_PORT_NAME", "METRICS_EXPORT_PORT_NAME", "DASHBOARD_AGENT_LISTEN_PORT_NAME")
_REQUESTS = ("_send_resource_request", "_maybe_send_resource_request", "_cancel_resource_request")
_ABORT_S = 10
_CURE = "install the version of Ray that geoswift requires"


def _among(present: Collection[str], *names: str) -> bool:
    if missing := [name for name in names if name not in present]:
        progress.say(f"Warning: this Ray has no {missing[0]}, so it keeps its own behaviour there; {_CURE}.")
    return not missing


def _holder(path: str, *names: str, needed: bool = False) -> Any:
    """The module or class at `path`, if it has all the names."""
    try:
        found = resolve_name(path)
    except (ImportError, AttributeError):
        found = None
    if needed and not set(names) <= set(dir(found)):
        raise GeoswiftError(f"This Ray has no {path}.{names[0]}, so it cannot be kept to this machine; {_CURE}.")
    return found if _among(dir(found), *names) else None


def confine() -> None:
    """Before a start: listen on loopback, although Ray has read its switch already, and have the user's token made."""
    _holder("ray._private.ray_constants", "ENABLE_RAY_CLUSTER", needed=True).ENABLE_RAY_CLUSTER = False
    tokens = "ray._private.authentication.authentication_token_setup"
    _holder(tokens, "ensure_token_if_auth_enabled", needed=True).ensure_token_if_auth_enabled()


def is_embedded() -> bool:
    """Whether the running Ray was started by this process, and so has this one node."""
    node = _holder("ray._private.worker", "_global_node", needed=True)._global_node
    return node is not None and node.head


def free_resources() -> Sequence[Mapping[str, float]] | None:
    state = _holder("ray._private.state", "available_resources_per_node")
    return state and list(state.available_resources_per_node().values())


@contextmanager
def without_dashboard() -> Iterator[None]:
    """Even with no dashboard, a node would start its head, which reports usage, and its agent."""

    def without_agent(command: list[str], *args: Any, **options: Any) -> Any:
        """A raylet lives as long as its agent does, and ends the agent by closing its input: `cat` can play that."""
        flags, agent = dict(word.partition("=")[::2] for word in command), "--dashboard_agent_command"
        if agent in flags and _among(flags, "--session_dir", "--node_id"):
            for port in _AGENT_PORTS:
                raylet.persist_port(flags["--session_dir"], flags["--node_id"], getattr(raylet, port), -1)
            command = [f"{agent}=cat" if word.startswith(f"{agent}=") else word for word in command]
        return start_process(command, *args, **options)

    with ExitStack() as patches:
        if node := _holder("ray._private.node:Node", "start_api_server"):
            patches.enter_context(patch.object(node, "start_api_server"))
        services = _holder("ray._private.services", "start_ray_process")
        if services and (raylet := _holder("ray._raylet", "persist_port", *_AGENT_PORTS)):
            start_process = services.start_ray_process
            patches.enter_context(patch.object(services, "start_ray_process", without_agent))
        yield


def trim(trainer: Any) -> None:
    """Spare a Ray Train trainer three processes. One hands out Ray Data streams, and our workers read shards.

    The others ask an autoscaler for nodes and free a dead driver's workers, and an embedded Ray needs neither.
    """
    unused = ("DatasetsCallback", "PlacementGroupCleanerCallback") if is_embedded() else ("DatasetsCallback",)

    def run_trimmed(**parts: Any) -> Any:
        if _among(parts, "callbacks", "scaling_policy"):
            _among([type(each).__name__ for each in parts["callbacks"]], *unused)
            parts["callbacks"] = [each for each in parts["callbacks"] if type(each).__name__ not in unused]
            if is_embedded() and _among(dir(parts["scaling_policy"]), *_REQUESTS):
                vars(parts["scaling_policy"]).update(dict.fromkeys(_REQUESTS, lambda: None))
        return run(**parts)

    if _among(dir(trainer), "_initialize_and_run_controller"):
        run, trainer._initialize_and_run_controller = trainer._initialize_and_run_controller, run_trimmed


@contextmanager
def interruptible(trainer: Any) -> Iterator[None]:
    """Ctrl-C stays a `KeyboardInterrupt`, and ends the workers. Ray Train's own handler exits the process with 1."""
    controllers: list[Any] = []
    if _among(dir(trainer), "_register_sigint_handler"):
        trainer._register_sigint_handler = controllers.append
    try:
        yield
    except KeyboardInterrupt:
        import ray

        ray.wait([controller.abort.remote() for controller in controllers], timeout=_ABORT_S)
        raise


def unwrapped(failure: BaseException) -> tuple[BaseException, str | None]:
    """The error that a Train worker raised, and its traceback."""
    if type(failure).__name__ == "UserExceptionWithTraceback" and _among(dir(failure), "_base_exc"):
        return vars(failure)["_base_exc"], str(failure)
    return failure, None
