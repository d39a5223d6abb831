"""The operations that models are built from, each computing only the chosen spaces.

For B inputs in a pool of N spaces and D dimensions in all: `spaces` [B, K] holds each input's chosen spaces in rising
order, and `c` [B, N] its curvatures. Candidates are tangent vectors at the origin, as the tables hold them.
float32 on the CPU runs compiled kernels; anything else runs torch.
"""

import torch
from torch import Tensor

from geoselect.kernels import portable
from geoselect.kernels.cpu import backend as fused
from geoselect.pool import Pool


def is_compiled(x: Tensor) -> bool:
    """Whether the compiled kernels serve this tensor."""
    return x.is_cpu and x.dtype == torch.float32


def queries(
    pool: Pool, spaces: Tensor, c: Tensor, heads: Tensor, relation: Tensor, alpha: Tensor, beta: Tensor, angles: Tensor
) -> Tensor:
    """The points Rotate(exp0(h) (+) exp0(alpha_r), angles_r) (+) exp0(beta_r), of shape [B, D].

    `heads` is [B, D], and `relation` [B] indexes the rows of `alpha`, `beta` and `angles`.
    """
    run = fused.Queries.apply if is_compiled(heads) else portable.queries
    return run(pool, spaces, c, heads, relation, alpha, beta, angles)


def points(pool: Pool, spaces: Tensor, c: Tensor, tangents: Tensor) -> Tensor:
    """exp0 of `tangents` [B, D] in each chosen space: the queries of a relation that moves nothing."""
    still, angles = tangents.new_zeros(1, pool.dimensions), tangents.new_zeros(1, pool.planes[-1].stop)
    return queries(pool, spaces, c, tangents, spaces.new_zeros(len(spaces)), still, still, angles)


def own_distances(pool: Pool, spaces: Tensor, c: Tensor, x: Tensor, candidates: Tensor) -> Tensor:
    """Squared distances [B, K, J] from the points x [B, D] to their own candidates [B, J, D]."""
    run = fused.OwnDistances.apply if is_compiled(x) else portable.own_distances
    return run(pool, spaces, c, x, candidates)


def shared_distances(pool: Pool, spaces: Tensor, c: Tensor, x: Tensor, candidates: Tensor) -> Tensor:
    """Squared distances [B, K, M] from G equal, consecutive groups of the points x [B, D] to candidates [G, M, D].

    This takes one matrix product for each group and chosen space.
    """
    run = fused.SharedDistances.apply if is_compiled(x) else portable.shared_distances
    return run(pool, spaces, c, x, candidates)
