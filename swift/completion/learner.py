"""A small network that corrects an estimate from its cell's features, and says how far off it may be."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_HIDDEN, _BATCH, _STEPS, _RATE, _DECAY = 48, 512, 1200, 0.006, 0.05
_FEWEST, _NETWORKS = 200, 4
_TAIL = 0.05


def corrector(
    features: np.ndarray, errors: np.ndarray, weights: np.ndarray, seed: int
) -> Callable[[np.ndarray], np.ndarray]:
    """From features [n, F] to [n, 3]: the mean error, and how far below and above that its middle 90% reaches.

    The `errors` have about the size 1. One network alone is erratic on the largest cells, so this is a mean of several.
    """
    orders = [np.roll(np.arange(len(errors)), turn * len(errors) // _NETWORKS) for turn in range(_NETWORKS)]
    networks = [_network(features[at], errors[at], weights[at], seed + turn) for turn, at in enumerate(orders)]
    return lambda rows: np.mean([network(rows) for network in networks], 0)


def _network(
    features: np.ndarray, errors: np.ndarray, weights: np.ndarray, seed: int
) -> Callable[[np.ndarray], np.ndarray]:
    """The last fifth of the rows chooses when to stop, which may be at the start."""
    random = torch.Generator().manual_seed(seed)
    centre, spread = features.mean(0), features.std(0) + 1e-6
    sizes = [features.shape[1], _HIDDEN, _HIDDEN]
    hidden = [torch.randn(inputs + 1, _HIDDEN, generator=random) / inputs**0.5 for inputs in sizes[:2]]
    layers = [each.requires_grad_() for each in (*hidden, torch.zeros(sizes[0] + _HIDDEN + 1, 3))]

    def standard(rows: np.ndarray) -> Tensor:
        return torch.from_numpy(((rows - centre) / spread).clip(-8, 8))

    def forward(x: Tensor, layers: list[Tensor]) -> Tensor:
        deep = x
        for layer in layers[:-1]:
            deep = torch.addmm(0.1 * layer[-1], deep, layer[:-1]).relu_()
        out = torch.addmm(layers[-1][-1], torch.cat([deep, x], 1), layers[-1][:-1])
        return torch.cat([out[:, :1], torch.nn.functional.softplus(out[:, 1:] + 1)], 1)

    x, y, w = standard(features), torch.from_numpy(errors), torch.from_numpy(weights / weights.mean())

    def loss(rows: Tensor | slice) -> Tensor:
        out = forward(x[rows], layers)
        off = y[rows] - out[:, 0]
        beyond = torch.stack([-off, off], 1).detach() - out[:, 1:]
        return (w[rows] * off.square()).mean() + (beyond.relu() - _TAIL * beyond).mean()

    cut, kept = len(y) * 4 // 5, [each.detach().clone() for each in layers]
    if len(y) >= _FEWEST:
        best, moments = loss(slice(cut, None)).item(), [torch.zeros(2, *each.shape) for each in layers]
        steps = min(_STEPS, 100 + len(y) // 20)
        for step in range(1, steps + 1):
            slopes = torch.autograd.grad(loss(torch.randint(cut, (_BATCH,), generator=random)), layers)
            with torch.no_grad():
                # AdamW. torch's own imports its compiler, which takes longer than this fit.
                rate = _RATE * min(1, step / 30) * (1 - step / (steps + 1))
                for layer, slope, (mean, square) in zip(layers, slopes, moments, strict=True):
                    size = (square.lerp_(slope.square(), 0.01) / (1 - 0.99**step)).sqrt_().add_(1e-8)
                    layer.mul_(1 - rate * _DECAY).addcdiv_(mean.lerp_(slope, 0.1), size, value=-rate)
                if step % (steps // 10) == 0 and (latest := loss(slice(cut, None)).item()) < best:
                    best, kept = latest, [each.detach().clone() for each in layers]
    return lambda rows: forward(standard(rows), kept).numpy()
