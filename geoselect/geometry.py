"""Stereographic geometry with one signed curvature: Poincare ball (c < 0), flat space, projected sphere (c > 0).

Points and tangent vectors have shape [..., d]. The curvature is a number, or a tensor that broadcasts against [...].
Values and gradients, the curvature's included, are smooth through c = 0.
"""

import math

import torch
from torch import Tensor

from geoselect.series import asin_ratio, atan_ratio, tan_ratio

__all__ = ["distance", "expmap", "expmap0", "logmap", "logmap0", "mobius_add", "project", "squared_distance"]

BALL_EDGE = 0.996
"""The largest sqrt|c| |x| in the ball. Nearer the boundary, float32 cannot tell points apart."""
TANGENT_EDGE = math.atanh(BALL_EDGE)
"""The largest sqrt|c| |v| that `expmap0` maps inside BALL_EDGE."""
DENOMINATOR_FLOOR = 1e-7
"""The Mobius denominator vanishes where a sum reaches the sphere's pole."""
ANTIPODE_CAP = 0.9999
"""Models cap sin^2 of half the angle between two points of a sphere here: at 1 its arcsine has no finite slope."""


def _column(c: Tensor | float, like: Tensor) -> Tensor:
    return torch.as_tensor(c, dtype=like.dtype, device=like.device).unsqueeze(-1)


def _dot(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(-1, keepdim=True)


def _add(x: Tensor, y: Tensor, c: Tensor) -> Tensor:
    xx, yy, xy = _dot(x, x), _dot(y, y), _dot(x, y)
    numerator = (1 - 2 * c * xy - c * yy) * x + (1 + c * xx) * y
    return numerator / (1 - 2 * c * xy + c * c * xx * yy).clamp_min(DENOMINATOR_FLOOR)


def _almost_one(like: Tensor) -> float:
    return 1 - 4 * torch.finfo(like.dtype).eps


def project(x: Tensor, c: Tensor | float) -> Tensor:
    """Pull points of the ball back to sqrt|c| |x| <= 0.996. Other geometries have no boundary."""
    return x * (-_column(c, x) * _dot(x, x) / BALL_EDGE**2).clamp_min(1).rsqrt()


def mobius_add(x: Tensor, y: Tensor, c: Tensor | float) -> Tensor:
    """x (+) y = ((1 - 2c<x,y> - c|y|^2) x + (1 + c|x|^2) y) / (1 - 2c<x,y> + c^2 |x|^2 |y|^2), projected."""
    return project(_add(x, y, _column(c, x)), c)


def expmap0(v: Tensor, c: Tensor | float) -> Tensor:
    """The point that the tangent vector v at the origin leads to: tan_c(sqrt|c| |v|) v / (sqrt|c| |v|), projected."""
    return project(tan_ratio(_column(c, v) * _dot(v, v)) * v, c)


def logmap0(x: Tensor, c: Tensor | float) -> Tensor:
    """The tangent vector at the origin that leads to x: artan_c(sqrt|c| |x|) x / (sqrt|c| |x|)."""
    return atan_ratio((_column(c, x) * _dot(x, x)).clamp_min(-_almost_one(x))) * x


def expmap(x: Tensor, v: Tensor, c: Tensor | float) -> Tensor:
    """The point that the tangent vector v at x leads to: x (+) expmap0(v / (1 + c|x|^2))."""
    k = _column(c, x)
    step = v / (1 + k * _dot(x, x))
    return mobius_add(x, tan_ratio(k * _dot(step, step)) * step, c)


def logmap(x: Tensor, y: Tensor, c: Tensor | float) -> Tensor:
    """The tangent vector at x that leads to y: (1 + c|x|^2) logmap0(-x (+) y)."""
    k = _column(c, x)
    return (1 + k * _dot(x, x)) * logmap0(_add(-x, y, k), c)


def squared_distance(x: Tensor, y: Tensor, c: Tensor | float) -> Tensor:
    """d(x,y)^2 = 4 z (asin(sqrt(cz)) / sqrt(cz))^2 with z = |x - y|^2 / ((1 + c|x|^2)(1 + c|y|^2)), of shape [...].

    This equals the square of 2/sqrt|c| artan_c(sqrt|c| |-x (+) y|), and keeps its digits for near points.
    """
    k = _column(c, x)
    z = _dot(x - y, x - y) / ((1 + k * _dot(x, x)) * (1 + k * _dot(y, y))).clamp_min(DENOMINATOR_FLOOR)
    return (4 * z * asin_ratio((k * z).clamp_max(_almost_one(z))) ** 2).squeeze(-1)


def distance(x: Tensor, y: Tensor, c: Tensor | float) -> Tensor:
    """The geodesic distance, of shape [...]. It is 2|x - y| at c = 0, and its gradient at x = y is taken as zero."""
    squared = squared_distance(x, y, c)
    same = squared == 0
    return torch.where(same, 0.0, torch.where(same, 1.0, squared).sqrt())
