"""The sparse gate that picks K of N spaces for each input, and the ways to combine the chosen spaces' scores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from geoselect.errors import InputError

Combine = Literal["sum", "logsumexp", "weighted_logsumexp"]

KERNEL, STRIDE = 5, 3
NOISE_FLOOR = 1e-2
"""The load divides by the noise's deviation, so that must stay above zero."""


@dataclass(frozen=True)
class Choice:
    """What a gate chose for a batch of B inputs."""

    spaces: Tensor
    """[B, K]: the chosen spaces, in rising order."""
    logits: Tensor
    """[B, N]: what they were chosen by, noise included."""
    load: Tensor | None = None
    """[N]: how many inputs each space would get on average under fresh noise. Present only where there was noise."""

    @classmethod
    def top(cls, logits: Tensor, k: int) -> Choice:
        """The K largest logits of each row; of equal ones, the first."""
        best = logits.argsort(dim=-1, descending=True, stable=True)[:, :k]
        return cls(best.sort(-1).values, logits)

    @property
    def weights(self) -> Tensor:
        """[B, K]: g, the softmax over the chosen logits."""
        return self.logits.gather(1, self.spaces).softmax(-1)

    def straight_through(self) -> Tensor:
        """[B, N]: 1 for a chosen space and 0 for another, with the gradient of a softmax over all N."""
        soft = self.logits.softmax(-1)
        return torch.zeros_like(soft).scatter(1, self.spaces, 1.0) + (soft - soft.detach())

    def balance(self) -> Tensor:
        """The importance loss plus the load loss: the squared coefficients of variation of sum g and of the load."""
        importance = torch.zeros_like(self.logits).scatter(1, self.spaces, self.weights).sum(0)
        return _variation(importance) if self.load is None else _variation(importance) + _variation(self.load)


def _variation(x: Tensor) -> Tensor:
    """Variance over squared mean, which is what the paper's eq. 12 means."""
    return x.var(correction=0) / x.mean().square()


def _load(clean: Tensor, noisy: Tensor, deviation: Tensor, k: int) -> Tensor:
    """The sum over the batch of Phi((f1_i - kth largest f without i) / deviation_i)."""
    last_in, first_out = noisy.topk(k + 1, dim=-1).values[:, -2:].split(1, dim=-1)
    return torch.special.ndtr((clean - torch.where(noisy > first_out, first_out, last_in)) / deviation).sum(0)


class _Convolution(nn.Module):
    def __init__(self, features: int, spaces: int) -> None:
        super().__init__()
        width = min(KERNEL, features)
        self.kernel = nn.Linear(width, 1)
        self.out = nn.Linear((features - width) // STRIDE + 1, spaces)

    def forward(self, x: Tensor) -> Tensor:
        # Both layers are linear, so the kernel is folded into the second's weights: once a batch, not once an input.
        weight = nn.functional.conv_transpose1d(self.out.weight[:, None], self.kernel.weight[None], stride=STRIDE)[:, 0]
        bias = self.out.bias + self.kernel.bias * self.out.weight.sum(1)
        return nn.functional.linear(x, nn.functional.pad(weight, (0, x.shape[-1] - weight.shape[1])), bias)


class Gate(nn.Module):
    """The paper's noisy top-K gate: f = f1(x) + randn * softplus(f2(x)), with noise in training only.

    `network` makes f1 and f2: `linear`, or `conv`, a convolution of kernel 5 and stride 3 and then a linear layer.
    """

    def __init__(self, features: int, spaces: int, k: int, *, network: Literal["linear", "conv"] = "linear") -> None:
        super().__init__()
        if not 1 <= k <= spaces:
            raise InputError(f"k={k} is not allowed: choose from 1 to {spaces}, the number of spaces")
        if network not in ("linear", "conv"):
            raise InputError(f"network={network!r} is not allowed: choose linear or conv")
        self.k = k
        kind = nn.Linear if network == "linear" else _Convolution
        self.clean, self.noise = kind(features, spaces), kind(features, spaces)

    def forward(self, x: Tensor, *, generator: torch.Generator | None = None) -> Choice:
        """Choose for inputs x [B, features]."""
        return self.choose(self.clean(x), self.noise(x) if self.training else None, generator)

    def choose(self, clean: Tensor, noise: Tensor | None, generator: torch.Generator | None) -> Choice:
        if noise is None:
            return Choice.top(clean, self.k)
        deviation = nn.functional.softplus(noise) + NOISE_FLOOR
        noisy = clean + deviation * torch.empty_like(clean).normal_(generator=generator)
        load = _load(clean, noisy, deviation, self.k) if self.k < clean.shape[-1] else None
        return Choice(Choice.top(noisy, self.k).spaces, noisy, load)


def combine(distances: Tensor, how: Combine, choice: Choice | None) -> Tensor:
    """One score [B, M] from the chosen spaces' scores s = -distances [B, K, M].

    That is sum s_i, log sum exp(s_i) or log sum g_i exp(s_i). Without a choice, the last has equal weights of 1.
    """
    if how == "sum":
        return -distances.sum(1)
    if how == "weighted_logsumexp" and choice is not None:
        return (choice.logits.gather(1, choice.spaces).log_softmax(-1).unsqueeze(-1) - distances).logsumexp(1)
    return (-distances).logsumexp(1)


def combine_from_all(distances: Tensor, how: Combine, choice: Choice) -> Tensor:
    """`combine` from the distances [B, N, M] in all spaces. A sum passes its gradient straight through the top K."""
    if how == "sum":
        return -(choice.straight_through().unsqueeze(-1) * distances).sum(1)
    return combine(distances.take_along_dim(choice.spaces.unsqueeze(-1), 1), how, choice)
