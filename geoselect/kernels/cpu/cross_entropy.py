"""Cross-entropy over many candidates on the CPU: BLAS for the products, and one kernel between them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from geoselect.kernels.cpu import softmax
from geoselect.kernels.cpu.compiled import follow_torch_threads
from geoselect.kernels.cpu.records import ByChunk, Chunk
from geoselect.kernels.portable import query_chunks
from geoselect.kernels.records import Contest
from geoselect.pool import Pool


def _product(a: Tensor, b: Tensor, out: Tensor, *, add: bool = False) -> None:
    if a.dtype == out.dtype:
        out.addmm_(a, b, beta=int(add))
    else:
        (out.add_ if add else out.copy_)(a @ b)


class CrossEntropy(torch.autograd.Function):
    """The gradients are worked out with the loss, a chunk of queries at a time, so that no scores are kept."""

    @staticmethod
    def forward(ctx: Any, pool: Pool, contest: Contest, c: Tensor, x: Tensor, v: Tensor, *terms: Tensor) -> Tensor:
        (weights, bias), parts, inner = terms, follow_torch_threads(), np.array(pool.inner)
        xx, norms = x.new_zeros(len(x), len(pool)), x.new_zeros(len(pool), len(v))
        curved = [(space, pool.columns[space]) for space in np.flatnonzero(~inner).tolist()]
        for space, at in curved:
            xx[:, space], norms[space] = x[:, at].square().sum(1), v[:, at].square().sum(1)
        each = [t.detach().contiguous().numpy() for t in (c, xx, weights, contest.answers, contest.barred)]
        by_x, by_v, losses, by_each = (
            torch.empty_like(x),
            torch.zeros_like(v),
            x.new_empty(len(x)),
            x.new_empty(3, *xx.shape),
        )
        by_norms, by_bias = x.new_zeros(parts, *norms.shape), x.new_zeros(parts, len(v))
        low = [
            v[:, at].to(torch.bfloat16 if contest.rounded and inner[s] else v.dtype)
            for s, at in enumerate(pool.columns)
        ]
        for rows in query_chunks(len(x), len(pool) * len(v)):
            dots = x.new_empty(len(pool), len(x[rows]), len(v))
            for space, at in enumerate(pool.columns):
                _product(x[rows, at].to(low[space].dtype), low[space].T, dots[space])
            chunk = Chunk._make((inner, norms.numpy(), bias.detach().contiguous().numpy(), *(a[rows] for a in each)))
            by = ByChunk(*(t.numpy() for t in (by_norms, by_bias, losses[rows], *by_each[:, rows])))
            softmax.gradients(chunk, dots.numpy(), by, parts)
            for space, at in enumerate(pool.columns):
                slopes = dots[space].to(low[space].dtype)
                _product(slopes, low[space], by_x[rows, at])
                _product(slopes.T, x[rows, at].to(slopes.dtype), by_v[:, at], add=True)
        by_c, by_xx, by_weights = by_each
        for space, at in curved:
            by_x[:, at].addcmul_(x[:, at], by_xx[:, space, None], value=2)
            by_v[:, at].addcmul_(v[:, at], by_norms[:, space].sum(0)[:, None], value=2)
        ctx.by = by_c, by_x, by_v, by_weights, by_bias.sum(0)
        return losses.sum()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(each * grads[0] for each in ctx.by)
