"""The CPU kernels as differentiable torch functions. `geoselect.fast` gives the shapes."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from geoselect.fast import distance_kernels, query_kernels
from geoselect.fast.compiled import follow_torch_threads
from geoselect.pool import Pool


@cache
def _bounds(pool: Pool) -> tuple[np.ndarray, np.ndarray]:
    return np.array([0, *(s.stop for s in pool.columns)]), np.array([0, *(s.stop for s in pool.planes)])


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def _zeros(*like: np.ndarray) -> list[np.ndarray]:
    return [np.zeros(array.shape, np.float32) for array in like]


class Queries(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pool: Pool, *tensors: Tensor) -> Tensor:
        spaces, c, heads, relation, alpha, beta = _arrays(*tensors[:-1])
        cos, sin = _arrays(tensors[-1].cos(), tensors[-1].sin())
        alpha = query_kernels.rotate_rows(*_bounds(pool), alpha, cos, sin)
        ctx.layout, ctx.inputs = (*_bounds(pool), spaces, relation), (c, heads, alpha, beta, cos, sin)
        (out,) = _zeros(heads)
        follow_torch_threads()
        query_kernels.forward(*ctx.layout, *ctx.inputs, out)
        return torch.from_numpy(out)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        by = _zeros(*ctx.inputs[:-1])
        follow_torch_threads()
        query_kernels.backward(*ctx.layout, *ctx.inputs, *_arrays(*grads), *by)
        by_c, by_heads, *by_relations = map(torch.from_numpy, by)
        return None, None, by_c, by_heads, None, *by_relations


class OwnDistances(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pool: Pool, *tensors: Tensor) -> Tensor:
        spaces, c, x, candidates = _arrays(*tensors)
        out = np.empty((*spaces.shape, candidates.shape[1]), np.float32)
        inputs = np.empty((4, *out.shape), np.float32)
        follow_torch_threads()
        distance_kernels.own_inputs(_bounds(pool)[0], spaces, c, x, candidates, inputs)
        distance_kernels.own(*inputs.reshape(4, -1), out.reshape(-1))
        ctx.c, ctx.inputs = c, (_bounds(pool)[0], spaces, inputs, x, candidates)
        return torch.from_numpy(out)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        by = _zeros(ctx.c, *ctx.inputs[-2:])
        distance_kernels.own_backward(*ctx.inputs, *_arrays(*grads), *by)
        return None, None, *map(torch.from_numpy, by)


class SharedDistances(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pool: Pool, *tensors: Tensor) -> Tensor:
        ctx.inputs = _, spaces, _, _, candidates = _bounds(pool)[0], *_arrays(*tensors)
        out = np.empty((*spaces.shape, candidates.shape[1]), np.float32)
        follow_torch_threads()
        distance_kernels.shared(*ctx.inputs, out)
        return torch.from_numpy(out)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        by = _zeros(*ctx.inputs[-3:])
        follow_torch_threads()
        distance_kernels.shared_backward(*ctx.inputs, *_arrays(*grads), *by)
        return None, None, *map(torch.from_numpy, by)
