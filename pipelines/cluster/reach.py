"""Whether every node reaches the same storage. Ray itself would fail only once the workers had started."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from typing import Any

import ray

from pipelines.base import storage
from pipelines.base.errors import GeoswiftError, UserError
from pipelines.base.storage import Location


def _failing_nodes(probe: Callable[[Any], bool], place: Any) -> list[str]:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    remote = ray.remote(num_cpus=0, max_retries=0)(_passes)
    answers = [remote.options(label_selector={"ray.io/node-id": n["NodeID"]}).remote(probe, place) for n in nodes]
    failing = []
    for node, answer in zip(nodes, answers, strict=True):
        try:
            if not ray.get(answer, timeout=120):
                failing.append(node["NodeManagerAddress"])
        except ray.exceptions.RayTaskError:
            raise
        except ray.exceptions.RayError:
            # A node that has just been lost runs no trial either.
            ray.cancel(answer)
    return failing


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
