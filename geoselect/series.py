"""Ratios such as tan(r)/r as functions of u = r^2, hyperbolic for u < 0.

Each is smooth through u = 0, which lets one formula serve the ball, flat space and the sphere.
"""

from collections.abc import Callable, Sequence
from math import comb, factorial

import torch
from torch import Tensor

SERIES_BELOW = 0.01
"""Under this |u| the closed forms lose digits in their gradients, and eight terms of a series are exact in float64."""

SIN = tuple((-1) ** k / factorial(2 * k + 1) for k in range(10))
COS = tuple((-1) ** k / factorial(2 * k) for k in range(10))
ASIN = tuple(comb(2 * k, k) / (4**k * (2 * k + 1)) for k in range(8))
ATAN = tuple((-1) ** k / (2 * k + 1) for k in range(8))
TAN = (1.0, 1 / 3, 2 / 15, 17 / 315, 62 / 2835, 1382 / 155925, 21844 / 6081075, 929569 / 638512875)

_Unary = Callable[[Tensor], Tensor]


def _ratio(u: Tensor, circular: _Unary, hyperbolic: _Unary, coefficients: Sequence[float]) -> Tensor:
    # A NaN in a branch that `where` drops still reaches the gradient, so each branch gets harmless inputs.
    above, below = u >= SERIES_BELOW, u <= -SERIES_BELOW
    small = torch.where(above | below, 0.0, u)
    series = torch.zeros_like(u)
    for coefficient in reversed(coefficients):
        series = series * small + coefficient
    r, s = torch.where(above, u, 0.25).sqrt(), torch.where(below, -u, 0.25).sqrt()
    return torch.where(above, circular(r) / r, torch.where(below, hyperbolic(s) / s, series))


def sin_ratio(u: Tensor) -> Tensor:
    """sin(sqrt u) / sqrt u."""
    return _ratio(u, torch.sin, torch.sinh, SIN)


def tan_ratio(u: Tensor) -> Tensor:
    """tan(sqrt u) / sqrt u."""
    return _ratio(u, torch.tan, torch.tanh, TAN)


def asin_ratio(u: Tensor) -> Tensor:
    """asin(sqrt u) / sqrt u, for u < 1."""
    return _ratio(u, torch.asin, torch.asinh, ASIN)


def atan_ratio(u: Tensor) -> Tensor:
    """atan(sqrt u) / sqrt u, for u > -1."""
    return _ratio(u, torch.atan, torch.atanh, ATAN)
