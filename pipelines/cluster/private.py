"""The one file that touches Ray's private names. docs/architecture.md says what each buys.

A name that keeps an embedded Ray to itself must be there. Without any other, Ray does as it would, after a warning.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

from pipelines.base import progress
from pipelines.base.errors import GeoswiftError
from pipelines.base.imports import is_users_folder

_HELPERS = ("PlacementGroupCleanerCallback", "DatasetsCallback")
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


class _WorkersPath(list[str]):
    def extend(self, entries: Iterable[str]) -> None:
        super().extend(entry for entry in entries if not is_users_folder(entry))


def job_config() -> Any:
    """For `ray.init`, which would put the working directory first on the import path of every worker."""
    from ray.job_config import JobConfig

    config = JobConfig()
    if _among(vars(config), "_py_driver_sys_path"):
        config._py_driver_sys_path = _WorkersPath()
    return config


def is_embedded() -> bool:
    """Whether the running Ray was started by this process, and so has this one node."""
    node = _holder("ray._private.worker", "_global_node", needed=True)._global_node
    return node is not None and node.head


def free_resources() -> Sequence[Mapping[str, float]] | None:
    state = _holder("ray._private.state", "available_resources_per_node")
    return state and list(state.available_resources_per_node().values())


def without_dashboard() -> AbstractContextManager[object]:
    """Even with no dashboard, a node would start its head, which reports usage."""
    node = _holder("ray._private.node:Node", "start_api_server")
    return patch.object(node, "start_api_server") if node else nullcontext()


def without_helpers(trainer: Any) -> None:
    """On an embedded Ray, leave out two actors of a Ray Train trainer that cannot serve it.

    The cleaner polls the dashboard, which is not there, and the end of each training would wait for it to time out.
    The other hands out Ray Data streams, and our workers read shards.
    """
    if is_embedded() and _among(dir(trainer), "_create_default_callbacks"):
        defaults = trainer._create_default_callbacks
        trainer._create_default_callbacks = lambda: [call for call in defaults() if type(call).__name__ not in _HELPERS]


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
