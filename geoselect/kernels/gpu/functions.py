"""The geometry's functions and their derivatives, on blocks of float32. A NaN stays a NaN.

They are series, square roots and one logarithm: Triton's interpreter has no arcsine, and a GPU's own are approximate.
With sinc(u) = sin(sqrt u) / sqrt u, A(u) = asin(sqrt u) / sqrt u, n = |v|^2, S = n sinc(cn)^2 and W = sinc(4cn):

    z = (|x|^2 + (1 - c|x|^2) S - 2 W <x,v>) / (1 + c|x|^2),      d(x, expmap0(v))^2 = 4 z A(cz)^2
"""

import math

import triton
import triton.language as tl

from geoselect.geometry import ANTIPODE_CAP, TANGENT_EDGE
from geoselect.kernels.gpu.launching import Block

_PI, _EDGE, _CAP = tl.constexpr(math.pi), tl.constexpr(TANGENT_EDGE), tl.constexpr(ANTIPODE_CAP)


@triton.jit
def _circular(u: Block) -> tuple:
    """sinc(u) and cos(sqrt u), up to a common sign, with the angle stopped at the ball's edge.

    Then sinc's slope, which holds only where the angle is not `far`; `far`; and 0 where it was stopped, or else 1.
    """
    wraps, stopped = u > _PI * _PI / 4, u < -_EDGE * _EDGE
    far = wraps | stopped
    over = tl.rsqrt(tl.where(far, tl.abs(u), 1.0))
    angle = tl.abs(u) * over
    shrink = tl.where(wraps, (angle - _PI * tl.floor(angle * (1 / _PI) + 0.5)) * over, 1.0)
    shrink = tl.where(stopped, _EDGE * over, shrink)
    reduced = u * shrink * shrink
    # (1 - cos) / u and (1 - sinc) / u, from which the rest follows without a loss of digits near 0.
    even, odd = 1.0, 1.0
    for k in tl.static_range(9, 1, -1):
        even = 1.0 - reduced * even * (1.0 / ((2 * k - 1) * 2 * k))
        odd = 1.0 - reduced * odd * (1.0 / ((2 * k + 1) * 2 * k))
    even, odd = even * 0.5, odd * (1 / 6)
    return shrink * (1.0 - reduced * odd), 1.0 - reduced * even, 0.5 * (odd - even), far, tl.where(stopped, 0.0, 1.0)


@triton.jit
def tan_ratio(u: Block) -> tuple:
    """tan(sqrt u) / sqrt u, which stops at the ball's edge, and its slope."""
    sinc, cos, sinc_u, far, free = _circular(u)
    ratio = sinc / cos
    outer = (free * (1.0 + u * ratio * ratio) - ratio) / tl.where(far, 2.0 * u, 1.0)
    return ratio, tl.where(far, outer, sinc_u / cos + 0.5 * ratio * ratio)


@triton.jit
def _arc(u: Block) -> tuple:
    """A(u)^2, and the slope of u A(u)^2. Halving the angle twice brings it within reach of a short series."""
    over_cos = tl.rsqrt(1.0 - u)
    cos = (1.0 - u) * over_cos
    once = tl.rsqrt(0.5 + 0.5 * cos)
    twice = once * tl.rsqrt(0.5 + (0.25 + 0.25 * cos) * once)
    small = u * twice * twice * (1 / 16)
    series = 1.0
    for k in tl.static_range(7, 0, -1):
        series = 1.0 + small * series * ((2 * k - 1) * (2 * k - 1) / (2 * k * (2 * k + 1)))
    far = u < -4.0
    over = tl.rsqrt(tl.where(far, -u, 1.0))
    ratio = tl.where(far, tl.log(tl.abs(u) * over + cos) * over, twice * series)
    return ratio * ratio, ratio * over_cos


@triton.jit
def pair(dot: Block, xx: Block, n: Block, c: Block) -> tuple:
    """d^2, and its derivatives by <x,v>, |x|^2, n and c. The compiler drops those that are not used."""
    turn = c * n
    sinc, cos, sinc_u, far, free = _circular(turn)
    sinc2, w, over_turn = sinc * sinc, sinc * cos, 1.0 / tl.where(far, turn, 1.0)
    sinc2_u = tl.where(far, (free * w - sinc2) * over_turn, 2.0 * sinc * sinc_u)
    w_u = tl.where(far, 0.5 * (free * (1.0 - 2.0 * turn * sinc2) - w) * over_turn, sinc_u * cos - 0.5 * sinc2)

    s, less, inverse, over_c = n * sinc2, 1.0 - c * xx, 1.0 / (1.0 + c * xx), 1.0 / tl.where(c == 0, 1.0, c)
    z = (xx + less * s - 2.0 * w * dot) * inverse
    floored, capped = z < 0.0, c * z > _CAP
    z = tl.where(floored, 0.0, tl.where(capped, _CAP * over_c, z))
    u = c * z
    arc, slope = _arc(u)
    by_top = tl.where(floored | capped, 0.0, 4.0 * inverse * slope)
    near = z * (1 / 3 + u * (16 / 45 + u * (12 / 35 + u * (512 / 1575))))
    direct = tl.where(tl.abs(u) < 0.05, near, (tl.where(capped, 0.0, slope) - arc) * over_c)
    return (
        4.0 * z * arc,
        -2.0 * w * by_top,
        (1.0 - c * s - u) * by_top,
        (less * free * w - 2.0 * dot * c * w_u) * by_top,
        (less * n * n * sinc2_u - 2.0 * dot * n * w_u - xx * (s + z)) * by_top + 4.0 * z * direct,
    )
