"""What the two tasks' gated models share: a pool with its curvatures, and weights as plain arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from geoselect.errors import InputError
from geoselect.pool import Pool
from geoselect.settings import Settings

CANDIDATES_AT_ONCE = 1 << 20
"""Scoring works through the candidates in pieces of about this many (input, space, candidate) distances."""


def codes(name: str, values: ArrayLike, count: int) -> np.ndarray:
    """`values` as int64, refused unless all are whole numbers from 0 to count - 1."""
    array = np.asarray(values.cpu() if isinstance(values, Tensor) else values)
    if array.size and (array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= count):
        raise InputError(f"{name} must be whole numbers from 0 to {count - 1}")
    return array.astype(np.int64, copy=False)


def table(rows: int, columns: int, deviation: float, seed: list[int]) -> nn.Parameter:
    """Normal draws. A row's values do not depend on how many rows follow it."""
    values = np.random.default_rng(seed).standard_normal((rows, columns), np.float32)
    return nn.Parameter(torch.from_numpy(values).mul_(deviation))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's own layers without disturbing the caller's random numbers."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class Stored(nn.Module):
    """A model whose weights go to and come from plain arrays."""

    def arrays(self) -> dict[str, np.ndarray]:
        """The weights by name."""
        return {name: value.cpu().numpy() for name, value in self.state_dict().items()}

    def _load(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.load_state_dict({name: torch.tensor(arrays[name]) for name in self.state_dict()}, assign=True)
        self.eval()

    def _codes(self, name: str, values: ArrayLike, count: int) -> Tensor:
        return torch.tensor(codes(name, values, count), device=next(chain(self.parameters(), self.buffers())).device)


class Spaces(Stored):
    """A pool with `rows` sets of curvatures. Each is its space's sign times a softplus, so a space keeps its kind."""

    signs: Tensor

    def __init__(self, settings: Settings, rows: int, learned: bool) -> None:
        super().__init__()
        self.pool = Pool.parse(settings.pool)
        start = math.log(math.expm1(settings.curvature))
        self.raw_curvature = nn.Parameter(torch.full((rows, len(self.pool)), start), requires_grad=learned)
        self.register_buffer("signs", torch.tensor(self.pool.signs, dtype=torch.float32), persistent=False)

    def _curvature(self, raw: Tensor) -> Tensor:
        return self.signs * nn.functional.softplus(raw)

    @contextmanager
    def _without_noise(self) -> Iterator[None]:
        training = self.training
        try:
            self.eval()
            yield
        finally:
            self.train(training)

    def _all_spaces(self, inputs: int) -> Tensor:
        return torch.arange(len(self.pool), device=self.signs.device).repeat(inputs, 1)

    def _pieces(self, candidates: int, distances_each: int) -> Iterator[slice]:
        budget = CANDIDATES_AT_ONCE if self.signs.is_cpu else 16 * CANDIDATES_AT_ONCE
        step = max(1, budget // max(1, distances_each))
        return (slice(start, start + step) for start in range(0, candidates, step))
