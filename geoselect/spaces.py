"""What the two tasks' gated models share: a pool with its curvatures, and weights as plain arrays."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from geoselect.errors import InputError
from geoselect.kernels.choosing import kernels_for
from geoselect.pool import Pool
from geoselect.settings import Settings
from geoselect.tables.mapped import is_mapped

UNSEEN_BIAS = -1000.0
"""A candidate that training never meets stays at the origin, close to every query. This bias ranks it last."""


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


def dropped(rows: Tensor, share: float, noise: torch.Generator | None) -> Tensor:
    if share == 0:
        return rows
    return rows * torch.rand(rows.shape, generator=noise, device=rows.device).lt_(1 - share).div_(1 - share)


def as_tensor(array: np.ndarray) -> Tensor:
    """A copy; but an array that stays in its file does so as a tensor too, which nothing may write to."""
    if not is_mapped(array):
        return torch.tensor(array)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's own layers without disturbing the caller's random numbers."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class Stored(nn.Module):
    """A model whose weights go to and come from plain arrays."""

    kernels = kernels_for(torch.empty(0, dtype=torch.float32, device="cpu"))

    def _apply(self, *args: Any, **options: Any) -> Self:
        """torch calls this to move a model or to change its precision, and then the kernels are chosen anew."""
        super()._apply(*args, **options)
        self.kernels = kernels_for(next(chain(self.parameters(), self.buffers())))
        return self

    def arrays(self) -> dict[str, np.ndarray]:
        """The weights by name."""
        return {name: value.cpu().numpy() for name, value in self.state_dict().items()}

    @property
    def parameter_count(self) -> int:
        """How many numbers a training sets."""
        return sum(each.numel() for each in self.parameters() if each.requires_grad)

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        self.load_state_dict({name: as_tensor(arrays[name]) for name in self.state_dict()}, assign=True)
        return self.cpu().eval()

    def with_attributes(self, **changes: Any) -> Self:
        """A model for scoring that shares all but the changed attributes with this one, which stays as it is."""
        twin = copy.copy(self)
        twin._parameters, twin._buffers, twin._modules = (
            dict(self._parameters),
            dict(self._buffers),
            dict(self._modules),
        )
        for name, value in changes.items():
            setattr(twin, name, nn.Parameter(value, requires_grad=False) if name in self._parameters else value)
        return twin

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

    def signed_curvature(self, raw: Tensor) -> Tensor:
        return self.signs * nn.functional.softplus(raw)

    @contextmanager
    def _without_noise(self) -> Iterator[None]:
        training = self.training
        try:
            self.eval()
            yield
        finally:
            self.train(training)

    def all_spaces(self, inputs: int) -> Tensor:
        return torch.arange(len(self.pool), device=self.signs.device).repeat(inputs, 1)
