"""d(x, expmap0(v))^2 and its derivatives from <x,v>, |x|^2, n = |v|^2 and c, on float32 vectors.

With S = n sinc(cn)^2 and W = sinc(4cn), where sinc(u) = sin(sqrt u) / sqrt u and A(u) = asin(sqrt u) / sqrt u:

    z = (|x|^2 + (1 - c|x|^2) S - 2 W <x,v>) / (1 + c|x|^2),      d^2 = 4 z A(cz)^2

Short polynomials cover the usual range of each function, to 3e-7 of its value at 0. A vector with a lane beyond that
range also takes a longer way, which changes that lane alone.
"""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from geoselect.geometry import ANTIPODE_CAP, TANGENT_EDGE
from geoselect.kernels.cpu.compiled import inlined
from geoselect.kernels.cpu.functions import log, polynomial
from geoselect.kernels.cpu.vectors import Vector, absolute, anywhere, rint, single, sqrt, where
from geoselect.pool import INNER
from geoselect.series import COS, SIN

NEAR = 2.0
"""The series of sinc(u)^2, of its slope and of W's slope hold to this |u|."""
SINC2 = tuple((-1) ** k * 2 ** (2 * k + 1) / math.factorial(2 * k + 2) for k in range(9))
SINC2_SLOPE = tuple(k * SINC2[k] for k in range(1, 9))
W_SLOPE = tuple(k * (k + 1) * SINC2[k] for k in range(1, 9))

ARC_FROM = -0.56
"""From this u up to 1, A(u)^2 is the polynomial ARC2 of t = sqrt(1 - u) - 1, in which it has no steep end."""
_ARC = Chebyshev.interpolate(
    lambda t: ((np.arccos(t + 1 + 0j) / np.sqrt(-t * (t + 2) + 0j)).real ** 2 - 1) / t, 11, [-1, 0.25]
)
ARC2 = (1.0, *map(float, _ARC.convert(kind=Polynomial).coef))
ARC2_SLOPE = (1 / 3, 16 / 45, 12 / 35, 512 / 1575)


@inlined
def tail(n: Vector, c: Vector) -> tuple[Vector, Vector, Vector, Vector, Vector]:
    """S, W, dS/dn, dS/dc and dW/d(cn). The angle stops at the ball's edge, and wraps around the sphere."""
    u = c * n
    sinc2, sinc2_u, w_u = polynomial(u, SINC2), polynomial(u, SINC2_SLOPE), polynomial(u, W_SLOPE)
    w = s_n = sinc2 + u * sinc2_u
    far = absolute(u) > NEAR
    if anywhere(far):
        angle = sqrt(absolute(u))
        stopped = u < -(TANGENT_EDGE**2)
        shrink = (
            where(u > 0.0, angle - math.pi * rint(angle * (1 / math.pi)), where(stopped, TANGENT_EDGE, angle)) / angle
        )
        reduced, free = u * shrink * shrink, where(stopped, 0.0, 1.0)
        sinc = shrink * polynomial(reduced, SIN)
        sinc2, w = where(far, sinc * sinc, sinc2), where(far, sinc * polynomial(reduced, COS), w)
        s_n = free * w
        sinc2_u = where(far, (s_n - sinc2) / u, sinc2_u)
        w_u = where(far, 0.5 * (free * (1.0 - 2.0 * u * sinc2) - w) / u, w_u)
    return n * sinc2, w, s_n, n * n * sinc2_u, w_u


@inlined
def _arc(u: Vector) -> tuple[Vector, Vector]:
    """A(u)^2, and the slope of u A(u)^2."""
    cos = sqrt(1.0 - u)
    squared = polynomial(cos - 1.0, ARC2)
    far = u < ARC_FROM
    if anywhere(far):
        angle = log(sqrt(absolute(u)) + cos)
        squared = where(far, angle * angle / absolute(u), squared)
    return squared, sqrt(squared) / cos


@inlined
def query(xx: Vector, c: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """What `pair` needs of a query: |x|^2, c, 1 / (1 + c|x|^2) and 1 / c."""
    return xx, c, 1.0 / (1.0 + c * xx), 1.0 / c


@inlined
def pair(dot: Vector, n: Vector, of_query: tuple, of_tail: tuple) -> tuple[Vector, Vector, Vector, Vector, Vector]:
    """d^2, and its derivatives by <x,v>, |x|^2, n and c. The compiler drops those not used. A NaN stays a NaN."""
    (xx, c, inverse, over_c), (s, w, s_n, s_c, w_u) = of_query, of_tail
    z = (xx + (1.0 - c * xx) * s - 2.0 * w * dot) * inverse
    floored, capped = z < 0.0, c * z > ANTIPODE_CAP
    z = where(floored, 0.0, where(capped, ANTIPODE_CAP * over_c, z))
    u = c * z
    arc, slope = _arc(u)
    by_numerator = where(floored | capped, 0.0, 4.0 * inverse * slope)
    direct = where(absolute(u) < 0.05, z * polynomial(u, ARC2_SLOPE), (where(capped, 0.0, slope) - arc) * over_c)
    return (
        4.0 * z * arc,
        -2.0 * w * by_numerator,
        (1.0 - c * s - u) * by_numerator,
        ((1.0 - c * xx) * s_n - 2.0 * dot * c * w_u) * by_numerator,
        ((1.0 - c * xx) * s_c - 2.0 * dot * n * w_u - xx * (s + z)) * by_numerator + 4.0 * z * direct,
    )


@inlined
def flat_pair(dot: Vector, n: Vector, xx: Vector) -> tuple[Vector, Vector, Vector, Vector, Vector]:
    """`pair` at c = 0."""
    z = xx + n - 2.0 * dot
    z = where(z < 0.0, 0.0, z)
    by_c = (4 / 3) * (z * z + n * (4.0 * dot - n)) - 4.0 * xx * (n + z)
    return 4.0 * z, single(-8.0), single(4.0), single(4.0), by_c


@inlined
def inner_pair(dot: Vector) -> tuple[Vector, Vector, Vector, Vector, Vector]:
    """What stands for `pair` in a space that scores by an inner product."""
    return -INNER * dot, single(-INNER), single(0.0), single(0.0), single(0.0)
