"""The CPU kernels behind the kernel interface."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from geoselect.kernels.cpu import adam, link_step, own, queries, ranks, shared
from geoselect.kernels.cpu.compiled import follow_torch_threads
from geoselect.kernels.cpu.cross_entropy import CrossEntropy
from geoselect.kernels.cpu.records import Asked, ByQueries, Maps, Points
from geoselect.kernels.portable import Kernels
from geoselect.kernels.records import Contest, Factored, Place, Rates, Terms
from geoselect.pool import Pool

_EMPTY = np.zeros((0, 0), np.float32)
_NONE = Factored(np.zeros(0, np.int64), _EMPTY, _EMPTY, np.zeros(1, np.int64))


@cache
def bounds(pool: Pool) -> tuple[np.ndarray, np.ndarray]:
    """Where each space's columns, and its planes, start and end."""
    return np.array([0, *(s.stop for s in pool.columns)]), np.array([0, *(s.stop for s in pool.planes)])


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def _zeros(*like: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(np.zeros(array.shape, np.float32) for array in like)


class _Queries(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pool: Pool, *tensors: Tensor) -> Tensor:
        spaces, c, heads, relation, alpha, beta, angles = _arrays(*tensors)
        ctx.maps = Maps(*bounds(pool), alpha, beta, np.cos(angles), np.sin(angles))
        ctx.asked, (out,) = Asked(spaces, c, heads, relation, relation), _zeros(heads)
        queries.run(ctx.maps, ctx.asked, out, ByQueries(*(_EMPTY,) * 5), follow_torch_threads())
        return torch.from_numpy(out)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        by = ByQueries(*_zeros(ctx.asked.c, ctx.asked.heads, ctx.maps.alpha, ctx.maps.beta, ctx.maps.cos))
        queries.run(ctx.maps, ctx.asked, _arrays(*grads)[0], by, follow_torch_threads())
        by_c, by_heads, *by_maps = map(torch.from_numpy, by)
        return None, None, by_c, by_heads, None, *by_maps


class _Distances(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Any, pool: Pool, *tensors: Tensor) -> Tensor:
        """`kernel` is the module `own` or `shared`."""
        *inputs, candidates = _arrays(*tensors)
        points, table = (
            Points._make((bounds(pool)[0], *inputs, np.array(pool.inner))),
            candidates.reshape(-1, pool.dimensions),
        )
        index, slopes = np.arange(len(table)).reshape(candidates.shape[:2]), kernel is own or any(ctx.needs_input_grad)
        out = np.empty((5 if slopes else 1, *points.spaces.shape, candidates.shape[1]), np.float32)
        kernel.forward(points, table, index, out, follow_torch_threads())
        ctx.kernel, ctx.points, ctx.given = kernel, points, (table, index, out)
        return torch.from_numpy(out[0])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (table, index, _), by = ctx.given, _zeros(ctx.points.c, ctx.points.x, ctx.given[0])
        wanted = (*by, _EMPTY) if ctx.kernel is own else by
        ctx.kernel.backward(ctx.points, (*ctx.given, *_arrays(*grads)), wanted, follow_torch_threads())
        return None, None, None, *map(torch.from_numpy, (*by[:2], by[-1].reshape(*index.shape, table.shape[1])))


class CpuKernels(Kernels):
    name = "numba"
    link_gradients = staticmethod(link_step.gradients)

    def queries(self, place: Place, heads: Tensor, relation: Tensor, maps: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        return _Queries.apply(*place, heads, relation, *maps)

    def own_distances(self, place: Place, x: Tensor, candidates: Tensor) -> Tensor:
        return _Distances.apply(own, *place, x, candidates)

    def shared_distances(self, place: Place, x: Tensor, candidates: Tensor) -> Tensor:
        return _Distances.apply(shared, *place, x, candidates)

    def scores(self, place: Place, x: Tensor, table: Tensor, terms: Terms) -> Tensor:
        points = Points._make((bounds(place.pool)[0], *_arrays(*place[1:], x), np.array(place.pool.inner)))
        # NumPy asks for huge pages. In torch's memory, page faults took two fifths of a small model's evaluation.
        out = np.empty((len(x), len(table)), np.float32)
        given = Terms._make((*_arrays(*terms[:3]), np.float32(terms.scale)))
        shared.scores(points, *_arrays(table), given, out, follow_torch_threads())
        return torch.from_numpy(out)

    def cross_entropy(
        self, place: Place, x: Tensor, candidates: Tensor, weights: Tensor, bias: Tensor, contest: Contest
    ) -> Tensor:
        return CrossEntropy.apply(place.pool, contest, place.c, x, candidates, weights, bias) / len(x)

    def leads(self, scores: Tensor, own: Tensor) -> np.ndarray:
        return ranks.leads(*_arrays(scores, own[:, 0]))

    def places(self, scores: Tensor, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return ranks.item_places(*_arrays(scores), rows, items)

    def step_rows(
        self, table: Tensor, moments: Tensor, touched: tuple[Tensor, Tensor], more: Factored | None, rates: Rates
    ) -> None:
        index, grads = (each.contiguous().numpy() for each in touched)
        adam.update(table.numpy(), moments.numpy(), index, grads, more or _NONE, Rates(*map(np.float32, rates)))
