"""The fast form in torch, for CUDA and for float64. `geoselect.kernels` gives the shapes."""

from collections.abc import Iterator

import torch
from torch import Tensor

from geoselect.geometry import ANTIPODE_CAP, TANGENT_EDGE, expmap0, mobius_add
from geoselect.pool import Pool
from geoselect.series import asin_ratio, sin_ratio


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    """Turn the plane of coordinates i and i + d//2 of x [..., d] by angles[..., i]. An odd last coordinate stays."""
    half = angles.shape[-1]
    a, b, rest = x[..., :half], x[..., half : 2 * half], x[..., 2 * half :]
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos * a - sin * b, sin * a + cos * b, rest], -1)


def _from_dots(dots: Tensor, xx: Tensor, vv: Tensor, c: Tensor) -> Tensor:
    """d(x, expmap0(v))^2 from <x,v>, |x|^2 and |v|^2, without ever forming expmap0(v)."""
    shrink = (-c * vv / TANGENT_EDGE**2).clamp_min(1).rsqrt()
    n = vv * shrink**2
    s, w = n * sin_ratio(c * n) ** 2, shrink * sin_ratio(4 * c * n)
    z = ((xx + (1 - c * xx) * s - 2 * w * dots) / (1 + c * xx)).clamp_min(0)
    z = z / (c * z / ANTIPODE_CAP).clamp_min(1)
    return 4 * z * asin_ratio(c * z) ** 2


def _users(pool: Pool, spaces: Tensor) -> Iterator[tuple[int, Tensor | slice, Tensor | int]]:
    """Each space, the inputs that chose it, and its place among their K."""
    for space in range(len(pool)):
        if spaces.shape[1] == len(pool):
            yield space, slice(None), space
        else:
            rows, slots = (spaces == space).nonzero(as_tuple=True)
            yield space, rows, slots


def queries(
    pool: Pool, spaces: Tensor, c: Tensor, heads: Tensor, relation: Tensor, alpha: Tensor, beta: Tensor, angles: Tensor
) -> Tensor:
    out = torch.zeros_like(heads)
    for space, rows, _ in _users(pool, spaces):
        columns, r, k = pool.columns[space], relation[rows], c[rows, space]
        moved = mobius_add(expmap0(heads[rows, columns], k), expmap0(alpha[r, columns], k), k)
        out[rows, columns] = mobius_add(rotate(moved, angles[r, pool.planes[space]]), expmap0(beta[r, columns], k), k)
    return out


def own_distances(pool: Pool, spaces: Tensor, c: Tensor, x: Tensor, candidates: Tensor) -> Tensor:
    out = x.new_zeros(*spaces.shape, candidates.shape[1])
    for space, rows, slots in _users(pool, spaces):
        point, v = x[rows, None, pool.columns[space]], candidates[rows, :, pool.columns[space]]
        out[rows, slots] = _from_dots(
            (point * v).sum(-1), point.square().sum(-1), v.square().sum(-1), c[rows, space, None]
        )
    return out


def shared_distances(pool: Pool, spaces: Tensor, c: Tensor, x: Tensor, candidates: Tensor) -> Tensor:
    groups = len(candidates)
    out = x.new_zeros(*spaces.shape, candidates.shape[1])
    everyone = torch.arange(len(x), device=x.device).view(groups, -1)
    for space, rows, slots in _users(pool, spaces):
        block, real = everyone, None
        if not isinstance(rows, slice):
            # A batched product needs equal groups: fill each up to the fullest with inputs that are then dropped.
            chose = (spaces == space).any(1).view(groups, -1)
            order = (~chose).byte().argsort(dim=1, stable=True)[:, : int(chose.sum(1).max())]
            block, real = everyone.gather(1, order), chose.gather(1, order)
        point, v = x[block, pool.columns[space]], candidates[:, :, pool.columns[space]]
        found = _from_dots(
            point @ v.mT, point.square().sum(-1)[..., None], v.square().sum(-1)[:, None], c[block, space, None]
        )
        out[rows, slots] = found.flatten(0, 1) if real is None else found[real]
    return out
