"""Starting one Ray node sooner. `ray.init` has no switch for any of this, so it relies on Ray's private names."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from ray import _raylet
from ray._private import services, utils
from ray._private.node import Node

_AGENT = "--dashboard_agent_command="
_AGENT_PORTS = ("METRICS_AGENT_PORT_NAME", "METRICS_EXPORT_PORT_NAME", "DASHBOARD_AGENT_LISTEN_PORT_NAME")
_REGISTRATION_S = 5.0


@contextmanager
def lean_node(dashboard: bool, meanwhile: Callable[[], object]) -> Iterator[None]:
    """A node without an autoscaler or a relay of logs, and without the dashboard's processes unless it is wanted.

    `meanwhile` is called while the node's processes start.
    """
    start_process, start_raylet = services.start_ray_process, Node.start_raylet

    def without_agent(command: list[str], *args: Any, **options: Any) -> Any:
        """A raylet lives as long as its agent does, and ends the agent by closing its input: `cat` can play that."""
        return start_process(
            [f"{_AGENT}cat" if word.startswith(_AGENT) else word for word in command], *args, **options
        )

    def start_and_await(node: Node, *args: Any, **options: Any) -> None:
        for port in () if dashboard else _AGENT_PORTS:
            _raylet.persist_port(  # type: ignore[attr-defined]
                node.get_session_dir_path(), node.node_id, getattr(_raylet, port), -1
            )
        start_raylet(node, *args, **options)
        meanwhile()
        # Ray itself looks for the new node only once a second.
        deadline = time.monotonic() + _REGISTRATION_S
        while not node.get_gcs_client().get_all_node_info() and time.monotonic() < deadline:
            time.sleep(0.02)

    with ExitStack() as patches:
        patches.enter_context(patch.object(Node, "start_raylet", start_and_await))
        for starter in ("start_monitor", "start_log_monitor", *([] if dashboard else ["start_api_server"])):
            patches.enter_context(patch.object(Node, starter))
        if not dashboard:
            patches.enter_context(patch.object(services, "start_ray_process", without_agent))
            # The check imports all that the dashboard needs.
            patches.enter_context(patch.object(utils, "get_dashboard_dependency_error", ImportError))
        yield
