"""A link batch's loss in torch, for any device."""

import torch
from torch import Tensor

from geoselect.link.contrast import contrast
from geoselect.link.model import LinkModel
from geoselect.spaces import dropped
from geoselect.tables.whole import Lookup, read
from geoselect.training import gated_loss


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

    everywhere = settings.trains_all_spaces or not model.kernels.picks_spaces
    kept = dropped(head_rows, settings.dropout, noise)
    asked = model._queries(kept, triples[:, 1], lookup, everywhere=everywhere, noise=noise)
    where, size = (asked.place, asked.points), len(triples) // len(shared)
    to_shared = model.kernels.shared_distances if size > 1 else model.kernels.own_distances
    near = model.kernels.own_distances(*where, own_rows.view(*own.shape, -1))
    distances = torch.cat([near, to_shared(*where, shared_rows.view(*shared.shape, -1))], 2)
    tail_bias = torch.cat(
        [own_bias[:, 1].view_as(own), shared_bias[:, 1].view_as(shared).repeat_interleave(size, 0)], 1
    )
    bias = head_bias[:, :1] + tail_bias

    def task_loss(scores: Tensor) -> Tensor:
        return contrast(settings.scale * (scores + bias), triples, shared, settings, 1 / (scores.shape[1] - 1))

    penalties = model._penalties(head_rows, triples[:, 1], own_rows[:: own.shape[1]], lookup)
    return gated_loss(task_loss, distances, asked.choice, settings) + penalties
