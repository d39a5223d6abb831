"""A link batch's loss in torch, for any device."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from geoselect import kernels as fast
from geoselect.link.settings import LinkSettings
from geoselect.tables.whole import Lookup, read
from geoselect.training import gated_loss

if TYPE_CHECKING:
    from geoselect.link.model import LinkModel


def contrast(scores: Tensor, triples: Tensor, shared: Tensor, settings: LinkSettings, answer_weight: float) -> Tensor:
    """The mean loss of the scores [B, 1 + H + M] of a batch's candidates. A negative that is the answer is left out.

    The logistic loss weighs a triple's negatives by a softmax of `adversarial` times their scores (Sun et al., 2019),
    which is their mean at 0, and the answer by `answer_weight`.
    """
    negatives = torch.cat([triples[:, 3:], shared.repeat_interleave(len(triples) // len(shared), 0)], 1)
    true, rivals, right = scores[:, 0], scores[:, 1:], negatives == triples[:, 2:3]
    if settings.loss == "softmax":
        return -torch.cat([true[:, None], rivals.masked_fill(right, -torch.inf)], 1).log_softmax(1)[:, 0].mean()
    weights = (settings.adversarial * rivals.detach()).masked_fill_(right, -1e30).softmax(1).masked_fill(right, 0)
    return (answer_weight * nn.functional.softplus(-true) + (weights * nn.functional.softplus(rivals)).sum(1)).mean()


def batch_loss(
    model: LinkModel, triples: Tensor, shared: Tensor, lookup: Lookup = read, noise: torch.Generator | None = None
) -> Tensor:
    """The loss of triples [B, 3 + H], each with H negatives of its own, in G equal groups with `shared` ones [G, M].

    As in the paper, the logistic loss gives the answer the weight of one negative.
    """
    settings, heads, own = model.settings, triples[:, 0], triples[:, 2:]
    index, sizes = torch.cat([heads, own.flatten(), shared.flatten()]), [len(heads), own.numel(), shared.numel()]
    head_rows, own_rows, shared_rows = lookup(model.embeddings, index).split(sizes)
    head_bias, own_bias, shared_bias = lookup(model.biases, index).split(sizes)

    # Picking each space's queries would make a GPU wait for the host, so training computes all spaces.
    asked = model._queries(head_rows, triples[:, 1], lookup, everywhere=True, noise=noise)
    where, size = (model.pool, asked.spaces, asked.curvature, asked.points), len(triples) // len(shared)
    to_shared = fast.shared_distances if size > 1 else fast.own_distances
    near = fast.own_distances(*where, own_rows.view(*own.shape, -1))
    distances = torch.cat([near, to_shared(*where, shared_rows.view(*shared.shape, -1))], 2)
    tail_bias = torch.cat(
        [own_bias[:, 1].view_as(own), shared_bias[:, 1].view_as(shared).repeat_interleave(size, 0)], 1
    )
    bias = head_bias[:, :1] + tail_bias

    def task_loss(scores: Tensor) -> Tensor:
        return contrast(settings.scale * (scores + bias), triples, shared, settings, 1 / (scores.shape[1] - 1))

    return gated_loss(task_loss, distances, asked.choice, settings)
