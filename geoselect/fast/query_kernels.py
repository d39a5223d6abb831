"""CPU kernels for the RotX query, with hand-written gradients.

Rotations commute with the exponential map and with Mobius addition, and both only mix their arguments linearly. So

    Rotate(exp0(h) (+) exp0(alpha)) (+) exp0(beta) = w1 Rot(h) + w2 Rot(alpha) + w3 beta

where the three weights, worked out in float64, depend on six dot products and the curvature.
"""

import math

import numpy as np
from numpy import float32 as f32
from numpy import ndarray

from geoselect.fast.compiled import inlined, prange, serial, threaded
from geoselect.geometry import BALL_EDGE, DENOMINATOR_FLOOR, TANGENT_EDGE

Six = tuple[float, float, float, float, float, float]


@inlined
def _stretch(n: float, c: float) -> tuple[float, float]:
    """t with exp0(v) = t v at n = |v|^2, and dt/d(cn)."""
    u = c * n
    if abs(u) < 1e-3:
        return 1 + u * (1 / 3 + u * (2 / 15)), 1 / 3 + u * (4 / 15 + u * (17 / 105))
    angle = math.sqrt(abs(u))
    if u < 0 and angle > TANGENT_EDGE:
        return BALL_EDGE / angle, -BALL_EDGE / angle / (2 * u)
    t = (math.tan(angle) if u > 0 else math.tanh(angle)) / angle
    return t, (1 + u * t * t - t) / (2 * u)


@inlined
def _unprojected(xx: float, yy: float, xy: float, c: float) -> tuple[float, float, float, float]:
    denominator = max(1 - 2 * c * xy + c * c * xx * yy, DENOMINATOR_FLOOR)
    p, q = (1 - 2 * c * xy - c * yy) / denominator, (1 + c * xx) / denominator
    return p, q, p * p * xx + q * q * yy + 2 * p * q * xy, denominator


@inlined
def _add(xx: float, yy: float, xy: float, c: float) -> tuple[float, float, float]:
    """p and q with x (+) y = p x + q y, and that point's squared norm."""
    p, q, norm, _ = _unprojected(xx, yy, xy, c)
    shrink = BALL_EDGE / math.sqrt(-c * norm) if -c * norm > BALL_EDGE**2 else 1.0
    return shrink * p, shrink * q, shrink * shrink * norm


@inlined
def _add_backward(
    xx: float, yy: float, xy: float, c: float, by_p: float, by_q: float, by_norm: float
) -> tuple[float, float, float, float]:
    """The gradient by the four arguments of `_add`, from that by its three results."""
    p, q, norm, denominator = _unprojected(xx, yy, xy, c)
    by_c = 0.0
    if -c * norm > BALL_EDGE**2:
        shrink = BALL_EDGE / math.sqrt(-c * norm)
        by_log_shrink = shrink * (by_p * p + by_q * q + 2 * by_norm * shrink * norm)
        by_p, by_q, by_c = shrink * by_p, shrink * by_q, -by_log_shrink / (2 * c)
        by_norm = shrink * shrink * by_norm - by_log_shrink / (2 * norm)
    top_p = (by_p + 2 * by_norm * (p * xx + q * xy)) / denominator
    top_q = (by_q + 2 * by_norm * (q * yy + p * xy)) / denominator
    bottom = -(top_p * p + top_q * q) if denominator > DENOMINATOR_FLOOR else 0.0
    return (
        by_norm * p * p + c * top_q + bottom * c * c * yy,
        by_norm * q * q - c * top_p + bottom * c * c * xx,
        2 * by_norm * p * q - 2 * c * (top_p + bottom),
        by_c - top_p * (2 * xy + yy) + top_q * xx + 2 * bottom * (c * xx * yy - xy),
    )


@serial
def _weights(dots: Six, c: float) -> tuple[f32, f32, f32]:
    hh, aa, bb, ha, hb, ab = dots
    th, ta, tb = _stretch(hh, c)[0], _stretch(aa, c)[0], _stretch(bb, c)[0]
    p, q, yy = _add(th * th * hh, ta * ta * aa, th * ta * ha, c)
    r, s, _ = _add(yy, tb * tb * bb, tb * (p * th * hb + q * ta * ab), c)
    return f32(r * p * th), f32(r * q * ta), f32(s * tb)


@serial
def _weights_backward(dots: Six, c: float, by_w1: float, by_w2: float, by_w3: float) -> tuple[tuple, tuple, float]:
    """The three weights, the gradient by the six dot products (doubled for the three norms) and that by c."""
    hh, aa, bb, ha, hb, ab = dots
    (th, th_u), (ta, ta_u), (tb, tb_u) = _stretch(hh, c), _stretch(aa, c), _stretch(bb, c)
    p, q, yy = _add(th * th * hh, ta * ta * aa, th * ta * ha, c)
    yb = p * th * hb + q * ta * ab
    r, s, _ = _add(yy, tb * tb * bb, tb * yb, c)

    by_r = by_w1 * p * th + by_w2 * q * ta
    by_yy, by_b2, by_cross, outer_c = _add_backward(yy, tb * tb * bb, tb * yb, c, by_r, by_w3 * tb, 0.0)
    by_pth, by_qta = by_w1 * r + by_cross * tb * hb, by_w2 * r + by_cross * tb * ab
    by_h2, by_a2, by_ha, inner_c = _add_backward(
        th * th * hh, ta * ta * aa, th * ta * ha, c, by_pth * th, by_qta * ta, by_yy
    )
    by_uh = th_u * (by_pth * p + 2 * by_h2 * th * hh + by_ha * ta * ha)
    by_ua = ta_u * (by_qta * q + 2 * by_a2 * ta * aa + by_ha * th * ha)
    by_ub = tb_u * (by_w3 * s + 2 * by_b2 * tb * bb + by_cross * yb)
    by_dots = (
        f32(2 * (by_h2 * th * th + c * by_uh)),
        f32(2 * (by_a2 * ta * ta + c * by_ua)),
        f32(2 * (by_b2 * tb * tb + c * by_ub)),
        f32(by_ha * th * ta),
        f32(by_cross * tb * p * th),
        f32(by_cross * tb * q * ta),
    )
    by_c = outer_c + inner_c + by_uh * hh + by_ua * aa + by_ub * bb
    return (f32(r * p * th), f32(r * q * ta), f32(s * tb)), by_dots, by_c


@inlined
def _rotate(x: ndarray, cos: ndarray, sin: ndarray, sign: f32, out: ndarray) -> None:
    half = len(cos)
    x2, out2 = x[half:], out[half:]
    out[len(x) - 1] = x[len(x) - 1]
    for i in range(half):
        out[i] = cos[i] * x[i] - sign * sin[i] * x2[i]
    for i in range(half):
        out2[i] = sign * sin[i] * x[i] + cos[i] * x2[i]


@inlined
def _dots(h: ndarray, a: ndarray, b: ndarray) -> Six:
    hh = aa = bb = ha = hb = ab = f32(0)
    for i in range(len(h)):
        hh, aa, bb = hh + h[i] * h[i], aa + a[i] * a[i], bb + b[i] * b[i]
        ha, hb, ab = ha + h[i] * a[i], hb + h[i] * b[i], ab + a[i] * b[i]
    return np.float64(hh), np.float64(aa), np.float64(bb), np.float64(ha), np.float64(hb), np.float64(ab)


@inlined
def _chose(spaces: ndarray, row: int, space: int) -> bool:
    found = False
    for slot in range(spaces.shape[1]):
        found |= spaces[row, slot] == space
    return found


@serial
def _space(layout: tuple, inputs: tuple, out: ndarray, space: int) -> None:
    ends, planes, spaces, relation = layout
    c, heads, alpha, beta, cos, sin = inputs
    start, stop, first, last = ends[space], ends[space + 1], planes[space], planes[space + 1]
    h = np.empty(stop - start, f32)
    for row in range(len(heads)):
        if not _chose(spaces, row, space):
            continue
        r = relation[row]
        a, b, x = alpha[r, start:stop], beta[r, start:stop], out[row, start:stop]
        _rotate(heads[row, start:stop], cos[r, first:last], sin[r, first:last], f32(1), h)
        w1, w2, w3 = _weights(_dots(h, a, b), np.float64(c[row, space]))
        for i in range(len(h)):
            x[i] = w1 * h[i] + w2 * a[i] + w3 * b[i]


@threaded
def forward(
    ends: ndarray,
    planes: ndarray,
    spaces: ndarray,
    relation: ndarray,
    c: ndarray,
    heads: ndarray,
    alpha: ndarray,
    beta: ndarray,
    cos: ndarray,
    sin: ndarray,
    out: ndarray,
) -> None:
    """`alpha` is rotated already."""
    for space in prange(c.shape[1]):
        _space((ends, planes, spaces, relation), (c, heads, alpha, beta, cos, sin), out, np.int64(space))


@inlined
def _add_torque(x: ndarray, by_x: ndarray, by_angles: ndarray) -> None:
    """The gradient by the angles that gave the rotated vector x."""
    x2, by_x2 = x[len(by_angles) :], by_x[len(by_angles) :]
    for i in range(len(by_angles)):
        by_angles[i] += by_x2[i] * x[i] - by_x[i] * x2[i]


@serial
def _space_backward(layout: tuple, inputs: tuple, grad: ndarray, by: tuple, space: int) -> None:
    ends, planes, spaces, relation = layout
    c, heads, alpha, beta, cos, sin = inputs
    by_c, by_heads, by_alpha, by_beta, by_angles = by
    start, stop, first, last = ends[space], ends[space + 1], planes[space], planes[space + 1]
    h, by_h = np.empty(stop - start, f32), np.empty(stop - start, f32)
    for row in range(len(heads)):
        if not _chose(spaces, row, space):
            continue
        r = relation[row]
        a, b, g = alpha[r, start:stop], beta[r, start:stop], grad[row, start:stop]
        _rotate(heads[row, start:stop], cos[r, first:last], sin[r, first:last], f32(1), h)
        gh = ga = gb = f32(0)
        for i in range(len(h)):
            gh, ga, gb = gh + g[i] * h[i], ga + g[i] * a[i], gb + g[i] * b[i]
        (w1, w2, w3), (hh, aa, bb, ha, hb, ab), by_c[row, space] = _weights_backward(
            _dots(h, a, b), np.float64(c[row, space]), np.float64(gh), np.float64(ga), np.float64(gb)
        )
        by_a, by_b = by_alpha[r, start:stop], by_beta[r, start:stop]
        for i in range(len(h)):
            by_h[i] = w1 * g[i] + hh * h[i] + ha * a[i] + hb * b[i]
        for i in range(len(h)):
            by_a[i] += w2 * g[i] + ha * h[i] + aa * a[i] + ab * b[i]
        for i in range(len(h)):
            by_b[i] += w3 * g[i] + hb * h[i] + ab * a[i] + bb * b[i]
        _add_torque(h, by_h, by_angles[r, first:last])
        _rotate(by_h, cos[r, first:last], sin[r, first:last], f32(-1), by_heads[row, start:stop])
    for r in range(len(alpha)):
        by_h[:] = by_alpha[r, start:stop]
        _add_torque(alpha[r, start:stop], by_h, by_angles[r, first:last])
        _rotate(by_h, cos[r, first:last], sin[r, first:last], f32(-1), by_alpha[r, start:stop])


@threaded
def backward(
    ends: ndarray,
    planes: ndarray,
    spaces: ndarray,
    relation: ndarray,
    c: ndarray,
    heads: ndarray,
    alpha: ndarray,
    beta: ndarray,
    cos: ndarray,
    sin: ndarray,
    grad: ndarray,
    by_c: ndarray,
    by_heads: ndarray,
    by_alpha: ndarray,
    by_beta: ndarray,
    by_angles: ndarray,
) -> None:
    """`alpha` is rotated already; `by_alpha` is for alpha before its rotation."""
    for space in prange(c.shape[1]):
        by = (by_c, by_heads, by_alpha, by_beta, by_angles)
        _space_backward((ends, planes, spaces, relation), (c, heads, alpha, beta, cos, sin), grad, by, np.int64(space))


@serial
def rotate_rows(ends: ndarray, planes: ndarray, x: ndarray, cos: ndarray, sin: ndarray) -> ndarray:
    out = np.empty_like(x)
    for r in range(len(x)):
        for space in range(len(ends) - 1):
            start, stop, first, last = ends[space], ends[space + 1], planes[space], planes[space + 1]
            _rotate(x[r, start:stop], cos[r, first:last], sin[r, first:last], f32(1), out[r, start:stop])
    return out
