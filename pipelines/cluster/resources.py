"""What a trial asks for, and how many such trials the cluster can hold."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pipelines.errors import UserError

_MOST_THREADS = 16
_MOST_NODES = 1000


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
    for name, value in {"workers": workers, "cpus": cpus, "trials-per-gpu": trials_per_gpu}.items():
        if value is not None and value < 1:
            raise UserError(f"--{name} is {value}; it must be at least 1.")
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


def live_nodes() -> Nodes:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def possible_nodes() -> Nodes:
    """The nodes that the autoscaler may start; none without an autoscaler."""
    from ray._private.state import state

    config = state.get_cluster_config()
    groups = config.node_group_configs if config else []
    # A negative count means no limit.
    counts = [_MOST_NODES if group.max_count < 0 else min(group.max_count, _MOST_NODES) for group in groups]
    return [dict(group.resources) for group, count in zip(groups, counts, strict=True) for _ in range(count)]


def admit(demand: Demand, live: Nodes, possible: Nodes) -> None:
    """Refuse a demand that the cluster cannot meet at its largest. Ray would wait for ever."""
    if trials_that_fit(demand, live) or trials_that_fit(demand, possible):
        return
    nodes = possible or live
    cpus, gpus = (sum(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU"))
    cure = "leave out --gpu" if demand.gpus and not gpus else "lower --workers or --cpus"
    raise UserError(
        f"A trial needs {demand}, but there are at most {cpus:g} CPU(s) and {gpus:g} GPU(s) on {len(nodes)} node(s); "
        f"{cure}."
    )
