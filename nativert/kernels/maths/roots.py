"""Cube roots and lengths, of operands that are first scaled away from the ends of the range."""

from __future__ import annotations

import math

from nativert.kernels.maths.floats import BIAS, FRACTION_BITS, bits_of, polynomial
from nativert_executor.native.values import F32, I32, Value

_SERIES = (1 / 3, -1 / 9, 5 / 81)  # of (cbrt(1 + e) - 1) / e
_TERMS = {32: (2, 1), 64: (3, 3)}  # of the series, in each round of refinement
_SHIFT = 20  # Three times this many doublings make any denormal normal.


def cbrt(x: Value) -> Value:
    """The real cube root."""
    size = x.apply("fabs")
    is_small = size < 1
    size *= is_small.select(x.like(8.0**_SHIFT), 8.0**-_SHIFT)
    root = _rough_cbrt(size)
    for terms in _TERMS[x.type.bits]:
        square = root * root
        error = square.multiply_add(-root, size) / (square * root)
        root = (root * error).multiply_add(polynomial(error, _SERIES[:terms]), root)
    root *= is_small.select(x.like(2.0**-_SHIFT), 2.0**_SHIFT)
    return (x + x).equals(x).select(x, root.apply("copysign", x))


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
    """To within 3.2%: a float's leading bits are nearly its logarithm, so take a third of them."""
    bits = x.type.bits
    leading = (bits_of(x) >> bits - 32).to(I32).to(F32)
    offset = (2 * BIAS[bits] / 3 - 0.0337) * 2 ** (FRACTION_BITS[bits] - (bits - 32))
    third = leading.multiply_add(1 / 3, offset).to(I32)
    return (third.to(bits_of(x).type) << bits - 32).view(x.type)
