"""The odd functions that level off at ±1."""

from __future__ import annotations

from collections.abc import Sequence

from nativert.kernels.maths import coefficients
from nativert.kernels.maths.exponentials import exp, expm1
from nativert.kernels.maths.floats import polynomial
from nativert_executor.native.values import Value


def tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    if x.type.bits == 32:
        return _rational(x, *coefficients.TANH, level_from=9)
    grown = expm1(x.apply("fabs").minimum(20) * 2)
    return (grown / (grown + 2)).apply("copysign", x)


def erf(x: Value) -> Value:
    """The error function."""
    if x.type.bits == 32:
        return _rational(x, *coefficients.ERF, level_from=3.9)
    size = x.apply("fabs").minimum(6)
    square = size * size
    above, below = (polynomial(size - 1, part) for part in coefficients.ERFC_ABOVE_ONE)
    far = exp(-square).multiply_add(-above / below, 1)
    near = size * polynomial(square, coefficients.ERF_BELOW_ONE)
    return (size < 1).select(near, far).apply("copysign", x)


def _rational(
    x: Value, numerator: Sequence[float], denominator: Sequence[float], level_from: float
) -> Value:
    """Only the square is limited, so far out the quotient keeps growing and clips to exactly 1."""
    square = (x * x).minimum(level_from**2)
    quotient = x * polynomial(square, numerator) / polynomial(square, denominator)
    return quotient.minimum(1).maximum(-1)
