"""The scalar part of the RotX query, with hand-written gradients, on float64 vectors.

The exponential map and Mobius addition only mix their arguments linearly, and rotations commute with both. So with
b = Rotate(beta, -angles),

    Rotate(exp0(h) (+) exp0(a)) (+) exp0(beta) = Rotate(w1 h + w2 a + w3 b)

where the three weights depend on the curvature and on the six dot products of h, a and b.
"""

import math

from geoselect.geometry import BALL_EDGE, DENOMINATOR_FLOOR, TANGENT_EDGE
from geoselect.kernels.cpu.compiled import inlined, inner
from geoselect.kernels.cpu.functions import polynomial
from geoselect.kernels.cpu.vectors import (
    LANES,
    Pointer,
    Vector,
    absolute,
    double,
    load,
    rint,
    single,
    sqrt,
    store,
    where,
)
from geoselect.series import COS, SIN

TAN_SLOPE = (1 / 3, 4 / 15, 17 / 105)


@inlined
def _stretch(n: Vector, c: Vector) -> tuple[Vector, Vector]:
    """t with exp0(v) = t v at n = |v|^2, and dt/d(cn)."""
    u = c * n
    angle, stopped = sqrt(absolute(u)), u < -(TANGENT_EDGE**2)
    shrink = where(u > 1.0, 1.0 - math.pi * rint(angle * (1 / math.pi)) / angle, 1.0)
    reduced = u * shrink * shrink
    t = where(stopped, BALL_EDGE / angle, shrink * polynomial(reduced, SIN) / polynomial(reduced, COS))
    slope = (where(stopped, 0.0, 1.0 + u * t * t) - t) / (2.0 * u)
    return t, where(absolute(u) < 1e-3, polynomial(u, TAN_SLOPE), slope)


@inlined
def _unprojected(xx: Vector, yy: Vector, xy: Vector, c: Vector) -> tuple[Vector, Vector, Vector, Vector, Vector]:
    """p and q with x (+) y = p x + q y, its squared norm, the denominator, and the factor that projects it."""
    denominator = 1.0 - 2.0 * c * xy + c * c * xx * yy
    inverse = 1.0 / where(denominator < DENOMINATOR_FLOOR, DENOMINATOR_FLOOR, denominator)
    p, q = (1.0 - 2.0 * c * xy - c * yy) * inverse, (1.0 + c * xx) * inverse
    norm = p * p * xx + q * q * yy + 2.0 * p * q * xy
    return p, q, norm, inverse, where(c * norm < -(BALL_EDGE**2), BALL_EDGE / sqrt(absolute(c * norm)), 1.0)


@inlined
def _add(xx: Vector, yy: Vector, xy: Vector, c: Vector) -> tuple[Vector, Vector, Vector]:
    p, q, norm, _, shrink = _unprojected(xx, yy, xy, c)
    return shrink * p, shrink * q, shrink * shrink * norm


@inlined
def _add_backward(inputs: tuple, by_p: Vector, by_q: Vector, by_norm: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """The gradient by the four arguments of `_add`, from that by its three results."""
    xx, yy, xy, c = inputs
    p, q, norm, inverse, shrink = _unprojected(xx, yy, xy, c)
    by_log_norm = -0.5 * shrink * (by_p * p + by_q * q + 2.0 * by_norm * shrink * norm)
    by_c = where(shrink < 1.0, by_log_norm / c, 0.0)
    by_norm = shrink * shrink * by_norm + where(shrink < 1.0, by_log_norm / norm, 0.0)
    top_p = (shrink * by_p + 2.0 * by_norm * (p * xx + q * xy)) * inverse
    top_q = (shrink * by_q + 2.0 * by_norm * (q * yy + p * xy)) * inverse
    bottom = where(inverse < 1 / DENOMINATOR_FLOOR, 0.0 - top_p * p - top_q * q, 0.0)
    return (
        by_norm * p * p + c * top_q + bottom * c * c * yy,
        by_norm * q * q - c * top_p + bottom * c * c * xx,
        2.0 * by_norm * p * q - 2.0 * c * (top_p + bottom),
        by_c - top_p * (2.0 * xy + yy) + top_q * xx + 2.0 * bottom * (c * xx * yy - xy),
    )


@inlined
def _get(lanes: Pointer, which: int) -> Vector:
    return double(load(lanes, which * LANES, LANES))


@inner
def weights(lanes: Pointer, backward: bool) -> None:
    """Overwrite the ten vectors hh, aa, bb, ha, hb, ab, the gradients by w1, w2 and w3, and c.

    The results are the gradients by the six dot products (doubled for the three norms), the weights, and the gradient
    by c. Without `backward`, the weights alone.
    """
    hh, aa, bb, ha = _get(lanes, 0), _get(lanes, 1), _get(lanes, 2), _get(lanes, 3)
    hb, ab, c = _get(lanes, 4), _get(lanes, 5), _get(lanes, 9)
    (th, th_u), (ta, ta_u), (tb, tb_u) = _stretch(hh, c), _stretch(aa, c), _stretch(bb, c)
    first = th * th * hh, ta * ta * aa, th * ta * ha, c
    p, q, yy = _add(*first)
    yb = p * th * hb + q * ta * ab
    second = yy, tb * tb * bb, tb * yb, c
    r, s, _ = _add(*second)
    zero = double(single(0.0))
    by_dots, by_c = (zero, zero, zero, zero, zero, zero), zero
    if backward:
        by_w1, by_w2, by_w3 = _get(lanes, 6), _get(lanes, 7), _get(lanes, 8)
        by_yy, by_b2, by_cross, outer_c = _add_backward(second, by_w1 * p * th + by_w2 * q * ta, by_w3 * tb, zero)
        by_pth, by_qta = by_w1 * r + by_cross * tb * hb, by_w2 * r + by_cross * tb * ab
        by_h2, by_a2, by_ha, inner_c = _add_backward(first, by_pth * th, by_qta * ta, by_yy)
        by_uh = th_u * (by_pth * p + 2.0 * by_h2 * th * hh + by_ha * ta * ha)
        by_ua = ta_u * (by_qta * q + 2.0 * by_a2 * ta * aa + by_ha * th * ha)
        by_ub = tb_u * (by_w3 * s + 2.0 * by_b2 * tb * bb + by_cross * yb)
        by_dots = (
            2.0 * (by_h2 * th * th + c * by_uh),
            2.0 * (by_a2 * ta * ta + c * by_ua),
            2.0 * (by_b2 * tb * tb + c * by_ub),
            by_ha * th * ta,
            by_cross * tb * p * th,
            by_cross * tb * q * ta,
        )
        by_c = outer_c + inner_c + by_uh * hh + by_ua * aa + by_ub * bb
    results = (*by_dots, r * p * th, r * q * ta, s * tb, by_c)
    for which in range(10):
        store(lanes, which * LANES, LANES, single(results[which]))
