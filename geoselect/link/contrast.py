"""The losses that set an answer against sampled negatives."""

import torch
from torch import Tensor, nn

from geoselect.link.settings import LinkSettings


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
