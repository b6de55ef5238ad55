"""The hyperbolic sine and cosine, and the inverse hyperbolic functions."""

from __future__ import annotations

import math

from nativert.kernels.maths import coefficients
from nativert.kernels.maths.floats import (
    BIAS,
    FRACTION_BITS,
    LN2,
    halves,
    nearest,
    polynomial,
    reduced,
)
from nativert.kernels.maths.logarithms import log_above_one
from nativert_executor.native.values import Type, Value

_HUGE = 2.0**60  # Beside this 1 is nothing, yet its square is finite.


def sinh(x: Value) -> Value:
    """The hyperbolic sine."""
    result = _mean_of_exponentials(x, sign=-1).apply("copysign", x)
    return (x.apply("fabs") < 1 / _HUGE).select(x, result)


def cosh(x: Value) -> Value:
    """The hyperbolic cosine."""
    return _mean_of_exponentials(x, sign=1)


def arcsinh(x: Value) -> Value:
    """The inverse of ``sinh``."""
    size = x.apply("fabs")
    excess = size + size * size / (size.multiply_add(size, 1).apply("sqrt") + 1)
    return _area(size, excess).apply("copysign", x)


def arccosh(x: Value) -> Value:
    """The inverse of ``cosh`` that is not negative."""
    above = x - 1
    excess = above + above.multiply_add(above, above + above).apply("sqrt")
    return (x < 1).select(math.nan, _area(x, excess))


def arctanh(x: Value) -> Value:
    """The inverse of ``tanh``."""
    size = x.apply("fabs")
    twice = size + size
    # This is `twice / (1 - size)`, with the division's error kept out of the leading term.
    inside = log_above_one(twice.multiply_add(size / (1 - size), twice)) * 0.5
    limit = size.equals(1).select(x.like(math.inf), math.nan)
    return (size < 1).select(inside, limit).apply("copysign", x)


def _mean_of_exponentials(x: Value, sign: int) -> Value:
    """``(e**|x| + sign * e**-|x|) / 2``, by the addition formula for ``n * log(2) + r``."""
    bits = x.type.bits
    size = x.apply("fabs").minimum((BIAS[bits] + 2.25) * math.log(2))
    # Working with half the result keeps the greatest power of two finite.
    whole, count = nearest(size, math.log2(math.e), offset=BIAS[bits] - 2)
    exponent = (count << FRACTION_BITS[bits]).view(Type("i", bits))
    inverse = ((2 * (BIAS[bits] - 2) << FRACTION_BITS[bits]) - exponent).maximum(0)
    grown, shrunk = exponent.view(x.type), inverse.view(x.type)
    value, slope = (grown + shrunk, grown - shrunk)[::sign]

    rest = reduced(size, whole, halves(LN2, x))
    square = rest * rest
    even, odd = (polynomial(square, coefficients.EXP[bits][first::2]) for first in (0, 1))
    higher = (slope * rest).multiply_add(odd, value * even)
    if sign < 0:  # The first two terms may cancel, which is best done before any rounding.
        half = square.multiply_add(higher, slope.multiply_add(rest, value))
    else:
        half = value + square.multiply_add(higher, slope * rest)
    return half + half


def _area(x: Value, excess: Value) -> Value:
    """``log(1 + excess)``, where the excess tends to ``2 * x`` and may have overflowed."""
    is_huge = x > _HUGE
    result = log_above_one(
        is_huge.select(x * 0.125, excess), doublings=is_huge.select(x.like(4), 0)
    )
    return (x < math.inf).select(result, x)
