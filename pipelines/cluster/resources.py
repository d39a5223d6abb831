"""What a trial asks for, and how many such trials the cluster can hold."""

from __future__ import annotations

import gc
import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from pipelines.base import progress
from pipelines.base.errors import UserError, require_counts
from pipelines.cluster.private import free_resources, is_embedded

_MOST_THREADS = 16
_MOST_NODES = 1000
_WAITING_TRIALS = 4
"""An autoscaler adds nodes only for trials that wait, so this many do where its limits are unknown."""
_RELEASE_S = 5.0
"""Ray keeps the CPU of a task that has ended for about a second, and longer on a busy machine."""


@dataclass(frozen=True)
class Demand:
    """One trial's workers, and what each holds."""

    workers: int = 1
    cpus: int = 1
    gpus: float = 0.0

    def __str__(self) -> str:
        return (
            f"{self.workers} worker(s) with {self.cpus} CPU(s){f' and {self.gpus:.2g} GPU' if self.gpus else ''} each"
        )


Nodes = Sequence[Mapping[str, float]]


def demand_of(workers: int, cpus: int | None, gpu: bool, trials_per_gpu: int = 1) -> Demand:
    require_counts(workers=workers, cpus=cpus, trials_per_gpu=trials_per_gpu)
    if trials_per_gpu > 1 and not gpu:
        raise UserError("--trials-per-gpu needs --gpu.")
    if trials_per_gpu > 1 and workers > 1:
        raise UserError("The workers of one trial cannot share a GPU; give --trials-per-gpu or --workers, not both.")
    # Ray counts in ten-thousandths, and a share that was rounded up would fit once less.
    return Demand(workers, cpus or 1, math.floor(1e4 / trials_per_gpu) / 1e4 if gpu else 0.0)


def trials_that_fit(demand: Demand, nodes: Nodes) -> int:
    def workers_on(node: Mapping[str, float]) -> int:
        by_gpu = int(node.get("GPU", 0) / demand.gpus + 1e-9) if demand.gpus else math.inf
        return int(min(node.get("CPU", 0) // demand.cpus, by_gpu))

    return sum(map(workers_on, nodes)) // demand.workers


def widest(demand: Demand, nodes: Nodes) -> Demand:
    """The same workers with as many CPUs as fit, for a training that runs alone."""
    wider = (replace(demand, cpus=cpus) for cpus in range(_MOST_THREADS, 0, -1))
    return next((option for option in wider if trials_that_fit(option, nodes)), demand)


def narrowed_to_free(demand: Demand) -> Demand:
    """The same workers with fewer CPUs, if others hold some and leave room for that. Ray would wait for them all."""
    if (free := free_resources()) is None or trials_that_fit(demand, free):
        return demand
    # An actor or a stream that only this process's garbage refers to keeps its CPU, and waiting collects no garbage.
    gc.collect()
    deadline = time.monotonic() + _RELEASE_S
    while (free := free_resources()) is not None and not trials_that_fit(demand, free):
        if time.monotonic() > deadline:
            return widest(demand, free)
        time.sleep(0.1)
    return demand


def shared_out(demand: Demand, trials: int) -> Demand:
    """The same workers with an equal share of the free CPUs, for as many of the trials as can run side by side."""
    one, nodes = replace(demand, cpus=1), live_nodes()
    together = widest(replace(one, workers=demand.workers * max(1, min(trials, trials_that_fit(one, nodes)))), nodes)
    return replace(demand, cpus=narrowed_to_free(together).cpus if together.cpus > 1 else 1)


def live_nodes() -> Nodes:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def possible_nodes(demand: Demand) -> Nodes | None:
    """The cluster at its largest for this demand: empty without an autoscaler, None where its limits are unknown.

    Ray has a `get_cluster_config`, but neither of its autoscalers reports to it.
    """
    if is_embedded():
        return []
    # KubeRay sets this in every pod. Whether and how far it scales is known to Kubernetes alone.
    if "RAY_USAGE_STATS_KUBERAY_IN_USE" in os.environ:
        return None
    # `ray up` leaves this on the head, where jobs run, with its defaults filled in.
    file = Path.home() / "ray_bootstrap_config.yaml"
    config = (yaml.safe_load(file.read_text()) if file.exists() else None) or {}
    if not (kinds := config.get("available_node_types")):
        return []
    if any("CPU" not in kind.get("resources", {}) for kind in kinds.values()):
        return None
    most = min(config["max_workers"], _MOST_NODES)
    workers = [kind["resources"] for kind in kinds.values() for _ in range(min(kind.get("max_workers", 0), most))]
    workers.sort(key=lambda node: -trials_that_fit(replace(demand, workers=1), [node]))
    return [kinds[config["head_node_type"]]["resources"], *workers[:most]]


def trials_to_start(demand: Demand, live: Nodes, possible: Nodes | None, parallel: int | None) -> int:
    """How many trials to keep started, counting those that wait for the autoscaler."""
    if possible is None:
        return parallel or trials_that_fit(demand, live) + _WAITING_TRIALS
    fitting = max(1, trials_that_fit(demand, live), trials_that_fit(demand, possible))
    return min(fitting, parallel or fitting)


def admit(demand: Demand, live: Nodes, possible: Nodes | None) -> None:
    """Refuse a demand that the cluster cannot meet at its largest. Ray would wait for ever."""
    if trials_that_fit(demand, live):
        return
    if possible is None or trials_that_fit(demand, possible):
        doubt = "; its limits are unknown here, so stop this command if none comes" if possible is None else ""
        progress.say(f"No node can hold {demand} yet; waiting for the autoscaler to start some{doubt}")
        return
    nodes = max(possible, live, key=lambda nodes: sum(node.get("CPU", 0) for node in nodes))
    cpus, gpus = (sum(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU"))
    cure = "leave out --gpu" if demand.gpus and not gpus else "lower --workers or --cpus"
    raise UserError(
        f"A trial needs {demand}, but there are at most {cpus:g} CPU(s) and {gpus:g} GPU(s) on {len(nodes)} node(s); "
        f"{cure}."
    )
