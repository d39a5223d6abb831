"""The link model's equations written out, slowly and in float64. The tests hold the fast form to them."""

import torch
from torch import Tensor

from geoselect.geometry import expmap0, mobius_add, squared_distance
from geoselect.kernels.portable import rotate
from geoselect.link.model import LinkModel


def plain_scores(model: LinkModel, heads: Tensor, relations: Tensor, spaces: Tensor, weights: Tensor) -> Tensor:
    """The scores [B, entities] of every tail, given the gate's chosen spaces [B, K] and their weights g [B, K]."""
    curvatures = model.signed_curvature(model.raw_curvature.double()).expand(2 * model.relations, -1)
    each = []
    for space, (columns, planes) in enumerate(zip(model.pool.columns, model.pool.planes, strict=True)):
        c = curvatures[relations, space, None]
        tails = model.embeddings[:, columns].double()
        alpha, beta = (table[relations, None, columns].double() for table in (model.alpha, model.beta))
        moved = mobius_add(expmap0(tails[heads, None], c), expmap0(alpha, c), c)
        query = mobius_add(rotate(moved, model.angles[relations, None, planes].double()), expmap0(beta, c), c)
        each.append(-squared_distance(query, expmap0(tails, c), c))
    s = torch.stack(each, 1).take_along_dim(spaces[..., None], 1)
    match model.settings.combine:
        case "sum":
            combined = s.sum(1)
        case "logsumexp":
            combined = s.exp().sum(1).log()
        case "weighted_logsumexp":
            combined = (weights[..., None] * s.exp()).sum(1).log()
    return model.settings.scale * (combined + model.biases[heads, :1] + model.biases[:, 1])
