"""Sine, cosine and tangent, from a count of quarter turns and what is left over."""

from __future__ import annotations

import math

from nativert.kernels.maths import coefficients
from nativert.kernels.maths.floats import (
    QUARTER_TURN,
    bits_of,
    has_fma,
    nearest,
    pieces,
    polynomial,
    reduced,
)
from nativert.kernels.maths.libm import patched
from nativert_executor.native.values import Value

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


def tan(x: Value) -> Value:
    """The tangent of an angle in radians."""
    rest, quarters = _quartered(x, phase=0)
    # The series of `r / tan(r)` is short, and serves for odd and even quarters alike.
    ratio = polynomial(rest * rest, coefficients.COT[x.type.bits])
    is_even = (quarters & 1).equals(0)
    return _unless_huge("tan", x, is_even.select(rest, -ratio) / is_even.select(ratio, rest))


def _wave(name: str, x: Value, phase: int) -> Value:
    bits = x.type.bits
    rest, quarters = _quartered(x, phase)
    sine = rest * polynomial(rest * rest, coefficients.SIN[bits])
    cosine = polynomial(rest * rest, coefficients.COS[bits])
    upright = (quarters & 1).equals(0).select(sine, cosine)
    return _unless_huge(name, x, (bits_of(upright) ^ (quarters & 2) << bits - 2).view(x.type))


def _quartered(x: Value, phase: int) -> tuple[Value, Value]:
    """What is left over, and the count of quarter turns plus ``phase``."""
    _, widths = _REDUCTIONS[x.type.bits, has_fma()]
    whole, quarters = nearest(x, 2 / math.pi, offset=phase)
    return reduced(x, whole, pieces(QUARTER_TURN, *widths)), quarters


def _unless_huge(name: str, x: Value, fast: Value) -> Value:
    limit, _ = _REDUCTIONS[x.type.bits, has_fma()]
    return patched(fast, x.apply("fabs") > limit, name, x)
