"""Starting and stopping the server."""

from __future__ import annotations

import ipaddress
import os
import signal
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any

from pipelines.api.asking import with_names
from pipelines.base import progress, storage
from pipelines.base.errors import UserError, require_counts
from pipelines.base.storage import PathOrUri
from pipelines.cluster.start import ray_session, this_machine
from pipelines.runs import Run, open_run
from pipelines.tasks.contract import Request

TOKEN, NAME = "GEOSWIFT_TOKEN", "geoswift"
_SHORTEST_TOKEN = 16
_MOST_WAITING = 1024


def _token(*, needed: bool) -> str | None:
    token = os.environ.get(TOKEN, "").strip()
    if (needed or token) and (len(token) < _SHORTEST_TOKEN or not token.isascii()):
        raise UserError(
            f"Serving beyond loopback needs a token of {_SHORTEST_TOKEN} ASCII characters or more; "
            f"set {TOKEN}=$(openssl rand -hex 32)."
        )
    return token or None


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def _application(run: str, names: str | None, token: str | None, replicas: int, threads: int) -> Any:
    from ray import serve

    from pipelines.service.routes import MOST_TOGETHER, Replica, digest

    deployment = serve.deployment(
        serve.ingress()(Replica),
        name=NAME,
        num_replicas=replicas,
        max_ongoing_requests=2 * MOST_TOGETHER,
        max_queued_requests=_MOST_WAITING,
        ray_actor_options={"num_cpus": 0},
        logging_config={"enable_access_log": False},
    )
    return deployment.bind(run, names, token and digest(token), threads)


def application(arguments: Mapping[str, Any]) -> Any:
    """For a KubeRay `RayService`, whose `args` are `run` and perhaps `names` and `threads`. It needs the token."""
    return _application(arguments["run"], arguments.get("names"), _token(needed=True), 1, arguments.get("threads", 1))


def _absolute(place: PathOrUri) -> str:
    """A link stays a link, so that a reload follows it anew."""
    return text if "://" in (text := os.fspath(place)) else os.path.abspath(os.path.expanduser(text))


def _on_sigterm(handler: Any) -> None:
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


@contextmanager
def serving(
    run: Run | PathOrUri,
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    replicas: int = 1,
    names: PathOrUri | None = None,
) -> Iterator[str]:
    """Answer queries over HTTP while the block runs. Gives the server's URL.

    Any `host` but loopback needs a token in `$GEOSWIFT_TOKEN`. `names` is a file of ids and names.
    """
    require_counts(replicas=replicas)
    token = _token(needed=not _is_loopback(host))
    if find_spec("fastapi") is None:
        raise UserError("serve needs Ray Serve; install it with the extra geoswift[serve].")
    open_run(run).best()
    with_names(Request(), names)
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise UserError(f"Cannot listen on {host} port {port} ({error.strerror}); choose another.") from None
    place = _absolute(storage.show(run.location) if isinstance(run, Run) else run)
    threads = max(1, (int(this_machine()[0]["CPU"]) - 1) // replicas)
    on_sigterm = signal.getsignal(signal.SIGTERM)
    with ray_session():
        from ray import serve

        if callable(on_sigterm):
            _on_sigterm(on_sigterm)  # Starting Ray has replaced it.
        if serve.status().proxies:
            raise UserError("This cluster runs Ray Serve already; stop that, or unset RAY_ADDRESS.")
        quiet = {"log_level": "WARNING", "enable_access_log": False}
        serve.start(proxy_location="HeadOnly", http_options={"host": host, "port": port}, logging_config=quiet)
        try:
            serve.run(_application(place, _absolute(names) if names else None, token, replicas, threads), name=NAME)
            yield f"http://{f'[{host}]' if ':' in host else host}:{port}"
        finally:
            serve.shutdown()


def serve(
    run: Run | PathOrUri,
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    replicas: int = 1,
    names: PathOrUri | None = None,
) -> None:
    """As `serving`, until Ctrl-C or SIGTERM."""
    _on_sigterm(signal.default_int_handler)
    with suppress(KeyboardInterrupt), serving(run, port=port, host=host, replicas=replicas, names=names) as url:
        progress.say(f"Answering at {url}, whose schema is {url}/openapi.json. Press Ctrl-C to stop.")
        threading.Event().wait()
