"""The CPU kernels as differentiable torch functions. `geoselect.kernels` gives the shapes."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from geoselect.kernels.cpu import own as own_kernels
from geoselect.kernels.cpu import queries as query_kernels
from geoselect.kernels.cpu import shared as shared_kernels
from geoselect.kernels.cpu.compiled import follow_torch_threads
from geoselect.pool import Pool


@cache
def bounds(pool: Pool) -> tuple[np.ndarray, np.ndarray]:
    """Where each space's columns, and its planes, start and end."""
    return np.array([0, *(s.stop for s in pool.columns)]), np.array([0, *(s.stop for s in pool.planes)])


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def _zeros(*like: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(np.zeros(array.shape, np.float32) for array in like)


def _distance_inputs(pool: Pool, *tensors: Tensor) -> tuple[tuple, np.ndarray, np.ndarray]:
    *place, candidates = _arrays(*tensors)
    table = candidates.reshape(-1, pool.dimensions)
    return (bounds(pool)[0], *place), table, np.arange(len(table)).reshape(candidates.shape[:2])


class Queries(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pool: Pool, *tensors: Tensor) -> Tensor:
        spaces, c, heads, relation, alpha, beta, angles = _arrays(*tensors)
        ctx.layout, ctx.inputs = (
            (*bounds(pool), spaces, relation, relation),
            (c, heads, alpha, beta, np.cos(angles), np.sin(angles)),
        )
        (out,) = _zeros(heads)
        query_kernels.forward(ctx.layout, ctx.inputs, out, follow_torch_threads())
        return torch.from_numpy(out)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        by = _zeros(*ctx.inputs[:-1])
        query_kernels.backward(ctx.layout, ctx.inputs, _arrays(*grads)[0], by, follow_torch_threads())
        by_c, by_heads, *by_relations = map(torch.from_numpy, by)
        return None, None, by_c, by_heads, None, *by_relations


class OwnDistances(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pool: Pool, *tensors: Tensor) -> Tensor:
        place, table, index = _distance_inputs(pool, *tensors)
        out = np.empty((5, *place[1].shape, index.shape[1]), np.float32)
        own_kernels.forward(place, table, index, out, follow_torch_threads())
        ctx.place, ctx.given = place, (table, index, out)
        return torch.from_numpy(out[0])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (table, index, _), by = ctx.given, _zeros(*ctx.place[2:], ctx.given[0])
        own_kernels.backward(ctx.place, (*ctx.given, *_arrays(*grads)), (*by, by[2][:0]), follow_torch_threads())
        return None, None, *map(torch.from_numpy, (*by[:2], by[2].reshape(*index.shape, table.shape[1])))


class SharedDistances(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pool: Pool, *tensors: Tensor) -> Tensor:
        place, table, index = _distance_inputs(pool, *tensors)
        out = np.empty((5 if any(ctx.needs_input_grad) else 1, *place[1].shape, index.shape[1]), np.float32)
        shared_kernels.forward(place, table, index, out, follow_torch_threads())
        ctx.place, ctx.given = place, (table, index, out)
        return torch.from_numpy(out[0])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (table, index, _), by = ctx.given, _zeros(*ctx.place[2:], ctx.given[0])
        shared_kernels.backward(ctx.place, (*ctx.given, *_arrays(*grads)), by, follow_torch_threads())
        return None, None, *map(torch.from_numpy, (*by[:2], by[2].reshape(*index.shape, table.shape[1])))


def scores(pool: Pool, place: tuple[Tensor, Tensor, Tensor], table: Tensor, terms: tuple[Any, ...]) -> Tensor:
    log_weights, query_bias, bias, scale = terms
    given = (*_arrays(table[:0] if log_weights is None else log_weights, query_bias, bias), np.float32(scale))
    out = np.empty((len(query_bias), len(table)), np.float32)
    shared_kernels.scores((bounds(pool)[0], *_arrays(*place)), *_arrays(table), given, out, follow_torch_threads())
    return torch.from_numpy(out)
