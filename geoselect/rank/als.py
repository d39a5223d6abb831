"""One side's step of alternating least squares, by conjugate gradients (Takács, Pilászy and Tikk, 2011)."""

import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

_STEPS = 3
_NUMBERS_AT_ONCE = 1 << 18


def improve(rows: Tensor, others: Tensor, x: scipy.sparse.csr_array, confidence: float, reg: float) -> float:
    """Lower sum(w * ((x > 0) - rows @ others.T)^2) + reg * |rows|^2 in place, and return it.

    The weight w is `confidence` times x where x has a pair, and 1 elsewhere.
    """
    starts, columns = (torch.tensor(a, dtype=torch.int64, device=rows.device) for a in (x.indptr, x.indices))
    owners, piece = torch.repeat_interleave(starts.diff()), max(1, _NUMBERS_AT_ONCE // rows.shape[1])
    sure = confidence * torch.tensor(x.data, device=rows.device)
    gram = others.T @ others
    gram.diagonal().add_(reg)

    def summed(weights: Tensor) -> Tensor:
        return embedding_bag(columns, others, starts[:-1], mode="sum", per_sample_weights=weights)

    def times_hessian(v: Tensor) -> Tensor:
        pieces = zip(owners.split(piece), columns.split(piece), strict=True)
        dots = torch.cat([v.index_select(0, i).mul_(others.index_select(0, j)).sum(1) for i, j in pieces])
        return v @ gram + summed(dots.mul_(sure - 1))

    target = summed(sure)
    direction = residual = target - times_hessian(rows)
    size = residual.square().sum(1, keepdim=True)
    for _ in range(_STEPS):
        turned = times_hessian(direction)
        length = _ratio(size, (direction * turned).sum(1, keepdim=True))
        rows += length * direction
        residual = residual - length * turned
        before, size = size, residual.square().sum(1, keepdim=True)
        direction = residual + _ratio(size, before) * direction
    return float(sure.sum(dtype=torch.float64) - (rows * (target + residual)).sum(dtype=torch.float64))


def _ratio(above: Tensor, below: Tensor) -> Tensor:
    """0 for a row that is already solved."""
    return torch.where(below > 1e-20, above / below, 0)
