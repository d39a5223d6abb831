"""The losses that set an answer against sampled negatives."""

import torch
from torch import Tensor

from geoselect.kernels.choosing import kernels_for
from geoselect.kernels.records import Logistic
from geoselect.link.settings import LinkSettings


def contrast(scores: Tensor, triples: Tensor, shared: Tensor, settings: LinkSettings, answer_weight: float) -> Tensor:
    """The mean loss of the scores [B, 1 + H + M] of a batch's candidates. A negative that is the answer is left out.

    The logistic loss weighs a triple's negatives by a softmax of `adversarial` times their scores (Sun et al., 2019),
    which is their mean at 0, and the answer by `answer_weight`.
    """
    negatives = torch.cat([triples[:, 3:], shared.repeat_interleave(len(triples) // len(shared), 0)], 1)
    logistic = None if settings.loss == "softmax" else Logistic(settings.adversarial, answer_weight)
    return kernels_for(scores).contrast(scores, negatives == triples[:, 2:3], logistic)
