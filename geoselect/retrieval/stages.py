"""Work as resumable stages. Any shard can be computed in a fresh process, from the results of earlier stages."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

Arrays = Mapping[str, np.ndarray]
Results = Mapping[str, Sequence[Arrays]]
"""For each stage by name, the results of its shards in order."""


@dataclass(frozen=True)
class Stage:
    name: str
    title: str
    """For a line of progress."""
    shards: int
    run: Callable[[int, Results], dict[str, np.ndarray]]
    needs: tuple[str, ...] = ()
    """The earlier stages whose results it reads."""
    prefix: bool = False
    """Whether the later stages also work from its first shards alone."""
    cost: float = 1
    """About how long a shard takes, where one of shortlists and features takes 1."""


def run_stages(stages: Iterable[Stage]) -> Results:
    results: dict[str, list[Arrays]] = {}
    for stage in stages:
        results[stage.name] = [stage.run(shard, results) for shard in range(stage.shards)]
    return results


def joined(shards: Sequence[Arrays], name: str, axis: int = 0) -> np.ndarray:
    return np.concatenate([shard[name] for shard in shards], axis)
