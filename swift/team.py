"""The workers that share one tensor's columns, and the threads within each."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from swift.errors import SwiftError

Result = TypeVar("Result")

_LEAST_WORK = 200_000
"""Multiply-adds below which waking another thread costs more than it saves."""


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="swift")


@dataclass(frozen=True, kw_only=True)
class Team:
    """Where the work runs."""

    device: str = "cpu"
    """`cpu` runs the compiled kernels; CUDA runs SWIFT's transport in Triton, and any other device in torch."""
    threads: int | None = None
    """By default as many as BLAS uses, which follows `OMP_NUM_THREADS`."""
    distributed: bool = False
    """Whether the other columns are with the other members of the default `torch.distributed` group."""

    def __post_init__(self) -> None:
        if self.threads is not None and self.threads < 1:
            raise SwiftError(f"threads is {self.threads}: it must be 1 or more")

    def total(self, part: Any) -> Any:
        """The sum of every worker's `part`, which may be overwritten. A torch tensor stays on its device."""
        if not self.distributed:
            return part
        import torch
        import torch.distributed as dist

        if isinstance(part, torch.Tensor):
            dist.all_reduce(part)
            return part
        shared = torch.from_numpy(part).to(self.device if dist.get_backend() == "nccl" else "cpu")
        dist.all_reduce(shared)
        return shared.cpu().numpy()

    def add(self, part: float) -> float:
        """The sum of every worker's number."""
        return float(self.total(np.array([part], dtype=np.float64))[0])

    def gather(self, part: Result) -> list[Result]:
        """Every worker's `part`, in the workers' order."""
        if not self.distributed:
            return [part]
        import torch.distributed as dist

        parts: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(parts, part)
        return parts

    def thread_count(self, work: float = math.inf) -> int:
        wanted = self.threads or min((library["num_threads"] for library in _blas().info()), default=1)
        return max(1, int(min(wanted, work / _LEAST_WORK)))


def in_threads(job: Callable[[int], Result], threads: int) -> list[Result]:
    """`job(0)` to `job(threads - 1)` at once. The kernels release the interpreter's lock."""
    others = [_pool(threads - 1).submit(job, thread) for thread in range(1, threads)]
    return [job(0), *(other.result() for other in others)]
