"""Polynomials, exp and log on vectors. Each is within 3e-7 of the exact value, relative to it."""

import math

from geoselect.kernels.cpu.compiled import inlined
from geoselect.kernels.cpu.vectors import Vector, exponent, rint, two_to, where

LN2 = math.log(2)
LN2_HIGH = 0.693359375
"""Short enough that its product with an exponent is exact."""
EXP = tuple(1 / math.factorial(k) for k in range(8))
ATANH = tuple(2 / (2 * k + 1) for k in range(5))


@inlined
def polynomial(x: Vector, terms: tuple[float, ...]) -> Vector:
    value = x * terms[len(terms) - 1] + terms[len(terms) - 2]
    for i in range(3, len(terms) + 1):
        value = value * x + terms[len(terms) - i]
    return value


@inlined
def exp(x: Vector) -> Vector:
    """For x up to 88. Below -40 it gives 0, so that no product of such values is a slow denormal number."""
    whole = rint(x * (1 / LN2))
    value = polynomial(x - whole * LN2_HIGH - whole * (LN2 - LN2_HIGH), EXP) * two_to(whole)
    return where(x < -40.0, 0.0, value)


@inlined
def log(x: Vector) -> Vector:
    """For x from 1 to 1e37."""
    whole = exponent(x * math.sqrt(2))
    power = two_to(whole)
    ratio = (x - power) / (x + power)
    return whole * LN2 + ratio * polynomial(ratio * ratio, ATANH)
