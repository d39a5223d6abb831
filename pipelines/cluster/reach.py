"""Whether every node reaches the same storage. Ray itself would fail only once the workers had started."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ray

from pipelines.base import progress, storage
from pipelines.base.errors import GeoswiftError, UserError
from pipelines.base.storage import Location

PATIENCE_S = 3600
"""For a node to install a job's packages."""
_LOOK_EVERY_S, _DYING_S = 30.0, 60.0


def _failing_nodes(probe: Callable[[Any], bool], place: Any) -> list[str]:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    remote = ray.remote(num_cpus=0, max_retries=0)(_passes)
    answers = [remote.options(label_selector={"ray.io/node-id": n["NodeID"]}).remote(probe, place) for n in nodes]
    failing = []
    for node, answer in zip(nodes, answers, strict=True):
        if _answer(answer, node) is False:
            failing.append(node["NodeManagerAddress"])
    return failing


def _answer(answer: Any, node: Mapping[str, Any]) -> bool | None:
    """None from a node that has just been lost, which runs no trial either."""
    deadline, address = time.monotonic() + PATIENCE_S, node["NodeManagerAddress"]
    while True:
        try:
            return ray.get(answer, timeout=_LOOK_EVERY_S)
        except ray.exceptions.RayTaskError:
            raise
        except ray.exceptions.RuntimeEnvSetupError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise GeoswiftError(f"The node {address} could not install the job's packages: {cause}") from error
        except ray.exceptions.GetTimeoutError:
            progress.say(f"Waiting for the node {address}, which may be installing packages")
        except ray.exceptions.RayError:
            # It takes Ray some seconds to call a node dead.
            deadline = min(deadline, time.monotonic() + _DYING_S)
            time.sleep(1)
        if not any(each["Alive"] for each in ray.nodes() if each["NodeID"] == node["NodeID"]):
            ray.cancel(answer)
            return None
        if time.monotonic() > deadline:
            ray.cancel(answer)
            raise GeoswiftError(f"The node {address} does not answer; mend or remove it, and run the command again.")


def _passes(probe: Callable[[Any], bool], place: Any) -> bool:
    try:
        return probe(place)
    except GeoswiftError:
        return False


def _shares(marker: Location) -> bool:
    if found := storage.exists(marker):
        storage.write_bytes(marker, b"reached")
    return found


def nodes_blind_to(files: Sequence[Location]) -> list[str]:
    return _failing_nodes(lambda places: all(map(storage.exists, places)), files)


def require_shared(folder: Location) -> None:
    marker = storage.child(folder, f".probe-{uuid.uuid4().hex}")
    storage.write_bytes(marker, b"")
    try:
        failing = _failing_nodes(_shares, marker)
    finally:
        storage.remove(marker)
    if failing:
        raise UserError(
            f"{len(failing)} node(s), such as {failing[0]}, cannot read and write {storage.show(folder)}; "
            "give --out on a disk that all nodes share, or an s3:// URI for which they all have keys."
        )
