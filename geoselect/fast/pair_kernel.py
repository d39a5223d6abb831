"""d(x, expmap0(v))^2 and its derivatives from <x,v>, |x|^2, n = |v|^2 and c, in float32.

With S = n sinc(cn)^2 and W = sinc(4cn), where sinc(u) = sin(sqrt u) / sqrt u and A(u) = asin(sqrt u) / sqrt u:

    z = (|x|^2 + (1 - c|x|^2) S - 2 W <x,v>) / (1 + c|x|^2),      d^2 = 4 z A(cz)^2

Only polynomials, square roots and selections appear, so a loop over these functions vectorises. The polynomials are
exact to float32 rounding over their range.
"""

import numpy as np
from numpy import float32 as f32

from geoselect import geometry, series
from geoselect.fast.compiled import inlined

ZERO, HALF, ONE, TWO, FOUR = f32(0), f32(0.5), f32(1), f32(2), f32(4)
PI, EDGE, CAP = f32(np.pi), f32(geometry.TANGENT_EDGE), f32(geometry.ANTIPODE_CAP)
SIN, COS, ASIN = (tuple(map(f32, terms)) for terms in (series.SIN, series.COS, series.ASIN))

# The closed forms of three slopes cancel near zero, where their series take over.
NEAR_ZERO = f32(0.05)
W_SLOPE = (f32(-2 / 3), f32(4 / 15), f32(-4 / 105), f32(8 / 2835))
SINC2_SLOPE = (f32(-1 / 3), f32(4 / 45), f32(-1 / 105), f32(8 / 14175))
A_SLOPE = (f32(1 / 6), f32(3 / 20), f32(15 / 112), f32(35 / 288))


@inlined
def _polynomial(u: f32, terms: tuple[f32, ...]) -> f32:
    total = ZERO
    for i in range(len(terms)):
        total = total * u + terms[len(terms) - 1 - i]
    return total


@inlined
def _sines(u: f32) -> tuple[f32, f32]:
    """sinc(u) up to its sign, and sinc(4u). The angle stops at the ball's edge, and wraps around the sphere."""
    angle = np.sqrt(abs(u))
    kept = angle - PI * np.rint(angle / PI) if u > 0 else min(angle, EDGE)
    shrink = kept / angle if angle > ONE else ONE
    reduced = u * shrink * shrink
    sinc = shrink * _polynomial(reduced, SIN)
    return sinc, sinc * _polynomial(reduced, COS)


@inlined
def tail(n: f32, c: f32) -> tuple[f32, f32]:
    """S and W."""
    sinc, w = _sines(c * n)
    return n * sinc * sinc, w


@inlined
def tail_slopes(n: f32, c: f32) -> tuple[f32, f32, f32, f32, f32]:
    """S, W, dS/dn, dS/dc and dW/d(cn)."""
    u = c * n
    sinc, w = _sines(u)
    sinc2 = sinc * sinc
    free = ZERO if u < -EDGE * EDGE else ONE
    near = abs(u) < NEAR_ZERO
    sinc2_u = _polynomial(u, SINC2_SLOPE) if near else (free * w - sinc2) / u
    w_u = _polynomial(u, W_SLOPE) if near else HALF * (free * (ONE - TWO * u * sinc2) - w) / u
    return n * sinc2, w, free * w, n * n * sinc2_u, w_u


@inlined
def _arc(u: f32) -> tuple[f32, f32]:
    """A(u) and sqrt(1 - u). Halving the angle four times brings both signs of u within reach of one series."""
    cos = np.sqrt(ONE - u)
    half, product = cos, ONE
    for _ in range(4):
        half = np.sqrt(HALF + HALF * half)
        product *= half
    inverse = ONE / product
    return inverse * _polynomial(u * inverse * inverse * f32(1 / 256), ASIN), cos


@inlined
def _chord(dot: f32, xx: f32, c: f32, s: f32, w: f32) -> tuple[f32, bool, bool]:
    """z, and whether it was raised to zero or lowered to the cap. A NaN stays a NaN."""
    z = (xx + (ONE - c * xx) * s - TWO * w * dot) / (ONE + c * xx)
    floored = z < ZERO
    z = ZERO if floored else z
    capped = c * z > CAP
    return (CAP / c if capped else z), bool(floored), bool(capped)


@inlined
def flat_pair(dot: f32, xx: f32, n: f32) -> f32:
    """d^2 at c = 0."""
    z = xx + n - TWO * dot
    return ZERO if z < ZERO else FOUR * z


@inlined
def pair(dot: f32, xx: f32, c: f32, s: f32, w: f32) -> f32:
    """d^2."""
    z, _, _ = _chord(dot, xx, c, s, w)
    a, _ = _arc(c * z)
    return FOUR * z * a * a


@inlined
def pair_slopes(dot: f32, xx: f32, n: f32, c: f32) -> tuple[f32, f32, f32, f32]:
    """The derivatives of d^2 by <x,v>, |x|^2, n and c."""
    s, w, s_n, s_c, w_u = tail_slopes(n, c)
    z, floored, capped = _chord(dot, xx, c, s, w)
    u = c * z
    a, cos = _arc(u)
    a_u = _polynomial(u, A_SLOPE) if abs(u) < NEAR_ZERO else HALF * (ONE / cos - a) / u
    by_numerator = ZERO if floored | capped else FOUR * a / (cos * (ONE + c * xx))
    direct = -FOUR * z * a * a / c if capped else TWO * FOUR * z * z * a * a_u
    return (
        -TWO * w * by_numerator,
        (ONE - c * s - u) * by_numerator,
        ((ONE - c * xx) * s_n - TWO * dot * c * w_u) * by_numerator,
        ((ONE - c * xx) * s_c - TWO * dot * n * w_u - xx * (s + z)) * by_numerator + direct,
    )
