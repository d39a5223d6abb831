"""Losses of rows of scores, each worked out together with its gradients."""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from geoselect.kernels.gpu.distances import Pairs
from geoselect.kernels.gpu.launching import Pointer, Scalar, dense, kernel, launch
from geoselect.kernels.portable import gpu_chunks
from geoselect.kernels.records import Contest, Logistic, Place
from geoselect.pool import INNER, Pool


@kernel
def _losses(
    scores: Pointer, losses: Pointer, answers: Pointer, barred: Pointer, count: Scalar,
    logistic: Scalar, sharpness: Scalar, answer_weight: Scalar, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Both losses take a softmax: of all the scores, or of the rivals' times `sharpness`, as their weights."""
    row = tl.program_id(0).to(tl.int64)
    line, answer, bar = scores + row * count, tl.load(answers + row), tl.load(barred + row)
    own, apart = tl.load(line + answer), tl.where(logistic != 0, answer, -1)
    tops, sums = tl.full((BLOCK,), -3e38, tl.float32), tl.zeros((BLOCK,), tl.float32)
    for first in range(0, count, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        score = tl.load(line + columns, (columns < count) & (columns != bar) & (columns != apart), -float("inf"))
        term = tl.where(score == -float("inf"), score, sharpness * score)
        higher = tl.maximum(tops, term)
        sums = sums * tl.exp(tops - higher) + tl.exp(term - higher)
        tops = higher
    top = tl.max(tops)
    total, parts = tl.sum(sums * tl.exp(tops - top)), tl.zeros((BLOCK,), tl.float32)
    tl.debug_barrier()  # Every thread has read `own`.
    for first in range(0, count, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        score, right = tl.load(line + columns, (columns < count) & (columns != bar), -float("inf")), columns == answer
        share = tl.where(score == -float("inf"), 0.0, tl.exp(sharpness * score - top) / total)
        if logistic != 0:
            share, score = tl.where(right, answer_weight, share), tl.where(right, -score, score)
            parts += share * (tl.where(score < 0.0, 0.0, score) + tl.log(1.0 + tl.exp(-tl.abs(score))))
            slope = tl.where(right, -share, share) * tl.sigmoid(score)
        else:
            slope = tl.where(right, share - 1.0, share)
        tl.store(line + columns, slope, columns < count)
    tl.store(losses + row, tl.where(logistic != 0, tl.sum(parts), top - own + tl.log(total)))


def _into_gradients(scores: Tensor, answers: Tensor, barred: Tensor, logistic: Logistic | None = None) -> Tensor:
    """The summed loss. `scores` become its gradients; one of minus infinity is no rival."""
    losses, how = scores.new_empty(len(scores)), (0, 1.0, 1.0) if logistic is None else (1, *map(float, logistic))
    launch(_losses, (len(scores),), scores, losses, *dense(answers, barred), scores.shape[1], *how, BLOCK=512)
    return losses.sum()


class Contrast(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, right: Tensor, logistic: Logistic | None) -> Tensor:
        by = scores.clone(memory_format=torch.contiguous_format)
        by[:, 1:].masked_fill_(right, -torch.inf)
        first = torch.zeros(len(by), dtype=torch.int64, device=by.device)
        ctx.save_for_backward(by)
        return _into_gradients(by, first, first - 1, logistic)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.saved_tensors[0] * grads[0], None, None


def _product(a: Tensor, b: Tensor) -> Tensor:
    """In float32, whatever the factors are. Only CUDA has that product, and the interpreter runs on the CPU."""
    return torch.mm(a, b, out_dtype=torch.float32) if a.is_cuda and a.dtype != torch.float32 else a.float() @ b.float()


def _add_product(out: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return out.addmm_(a, b) if a.dtype == out.dtype else out.add_(_product(a, b))


class CrossEntropy(torch.autograd.Function):
    """A chunk of queries at a time holds one score for each candidate, whatever the number of spaces.

    A space that scores by an inner product needs nothing but three matrix products, which torch takes.
    """

    @staticmethod
    def forward(ctx: Any, pool: Pool, contest: Contest, spaces: Tensor, *tensors: Tensor) -> Tensor:
        c, x, v, weights, bias = tensors
        by_c, by_x, by_v, by_weights, by_bias = by = [each.new_zeros(each.shape) for each in tensors]
        low, loss = torch.bfloat16 if contest.rounded else v.dtype, v.new_zeros(())
        inner = [(space, at, v[:, at].to(low)) for space, at in enumerate(pool.columns) if pool.inner[space]]
        for rows in gpu_chunks(len(x), len(v)):
            pairs = None
            if len(inner) < len(pool):
                pairs = Pairs(Place(pool, spaces[rows], c[rows]), x[rows], v[None], inner=False)
            scores = pairs.combined(-weights[rows]).add_(bias) if pairs else bias.repeat(len(x[rows]), 1)
            scaled = [(INNER * weights[rows, space, None] * x[rows, at]).to(low) for space, at, _ in inner]
            for some, (_, _, others) in zip(scaled, inner, strict=True):
                _add_product(scores, some, others.T)
            loss += _into_gradients(scores, contest.answers[rows], contest.barred[rows])
            by_bias += scores.sum(0)
            if pairs:
                pairs.add_gradients(scores, [by_c[rows], by_x[rows], by_v, by_weights[rows]], -weights[rows])
                by_weights[rows].neg_()
            for some, (space, at, others) in zip(scaled, inner, strict=True):
                slopes = scores.to(low)
                pulled = INNER * _product(slopes, others)
                by_x[rows, at] = weights[rows, space, None] * pulled
                by_weights[rows, space] = (x[rows, at] * pulled).sum(1)
                _add_product(by_v[:, at], slopes.T, some)
        ctx.save_for_backward(*by)
        return loss

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *(each * grads[0] for each in ctx.saved_tensors)
