"""Cube roots and lengths, of operands that are first scaled away from the ends of the range."""

from __future__ import annotations

import math

from nativert.kernels.maths import coefficients
from nativert.kernels.maths.floats import BIAS, FRACTION_BITS, bits_of, long_polynomial
from nativert_executor.native.values import Value

_SHIFT = 20  # Three times this many doublings make any denormal normal.


def cbrt(x: Value) -> Value:
    """The real cube root."""
    size = x.apply("fabs")
    is_small = size < 1
    size *= is_small.select(x.like(8.0**_SHIFT), 8.0**-_SHIFT)
    guess = _rough_cbrt(size)
    square = guess * guess
    s = square.multiply_add(-guess, size) / square.multiply_add(guess, size)
    lead = (guess * is_small.select(x.like(2.0**-_SHIFT), 2.0**_SHIFT)).apply("copysign", x)
    root = (lead * s).multiply_add(long_polynomial(s, coefficients.CBRT[x.type.bits]), lead)
    return (x + x).equals(x).select(x, root)


def hypot(x: Value, y: Value) -> Value:
    """``sqrt(x**2 + y**2)``, which overflows or underflows only if the result does."""
    a, b, bias = x.apply("fabs"), y.apply("fabs"), BIAS[x.type.bits]
    large, small = a.maximum(b), b.minimum(a)
    inside = large.maximum(2.0 ** (1 - bias)).minimum(2.0 ** (bias - 1))
    unit = bits_of(inside) & bits_of(x.like(math.inf))
    inverse = (bits_of(x.like(2.0**bias)) - unit).view(x.type)
    large, small = large * inverse, small * inverse
    length = large.multiply_add(large, small * small).apply("sqrt") * unit.view(x.type)
    return (a.equals(math.inf) | b.equals(math.inf)).select(math.inf, length)


def _rough_cbrt(x: Value) -> Value:
    """Within 4%, and so short that its cube is exact.

    A float's bits are nearly its logarithm, so this takes a third of them.
    """
    half, fraction = x.type.bits // 2, FRACTION_BITS[x.type.bits]
    third = (bits_of(x) >> half) * ((1 << half) // 3)
    offset = int((2 * BIAS[x.type.bits] / 3 - 0.03) * 2**fraction)
    dropped = (fraction + 1) - (fraction + 1) // 3
    return (third + offset & -(1 << dropped)).view(x.type)
