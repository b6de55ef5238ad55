"""Sine and cosine, from a count of quarter turns and what is left over."""

from __future__ import annotations

import math
from fractions import Fraction

from nativert.kernels.maths import coefficients
from nativert.kernels.maths.floats import bits_of, has_fma, nearest, pieces, polynomial, reduced
from nativert.kernels.maths.libm import from_libm
from nativert_executor.native.values import Value

_QUARTER_TURN = Fraction("1.57079632679489661923132169163975144209858469968755291048747")
# By bits and FMA: the greatest argument, and the widths of the pieces that reduce it accurately.
_REDUCTIONS = {
    (32, True): (2**17, (24, 24)),
    (32, False): (2**12, (12, 12, 12, 12)),
    (64, True): (2**30, (53, 53)),
    (64, False): (2**20, (33, 33, 33)),
}


def sin(x: Value) -> Value:
    """The sine of an angle in radians."""
    return _wave("sin", x, phase=0)


def cos(x: Value) -> Value:
    """The cosine of an angle in radians."""
    return _wave("cos", x, phase=1)


def _wave(name: str, x: Value, phase: int) -> Value:
    bits, function = x.type.bits, x.function
    limit, widths = _REDUCTIONS[bits, has_fma()]
    whole, quarters = nearest(x, 2 / math.pi, offset=phase)
    rest = reduced(x, whole, pieces(_QUARTER_TURN, *widths))
    sine = rest * polynomial(rest * rest, coefficients.SIN[bits])
    cosine = polynomial(rest * rest, coefficients.COS[bits])
    upright = (quarters & 1).equals(0).select(sine, cosine)
    fast = (bits_of(upright) ^ (quarters & 2) << bits - 2).view(x.type)

    is_huge = x.apply("fabs") > limit
    result = function.variable(fast)
    with function.when(is_huge.any()):
        result.value = is_huge.select(from_libm(name, x), fast)
    return result.value
