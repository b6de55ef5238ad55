"""The inverse trigonometric functions, as whole quarter turns plus a small angle."""

from __future__ import annotations

from nativert.kernels.maths import coefficients
from nativert.kernels.maths.floats import (
    FRACTION_BITS,
    QUARTER_TURN,
    is_negative,
    long_polynomial,
    pieces,
)
from nativert_executor.native.values import Value


def arcsin(x: Value) -> Value:
    """The angle between -pi/2 and pi/2 whose sine is ``x``."""
    size = x.apply("fabs")
    is_far, chord, square, series = _arc(size)
    quarters, lead = is_far.select(x.like(1), 0), is_far.select(-chord, size)
    return _turned(quarters, lead, square, series).apply("copysign", x)


def arccos(x: Value) -> Value:
    """The angle between 0 and pi whose cosine is ``x``."""
    is_far, chord, square, series = _arc(x.apply("fabs"))
    quarters = is_far.select((x < 0).select(x.like(2), 0), 1)
    return _turned(quarters, is_far.select(chord.apply("copysign", x), -x), square, series)


def arctan(x: Value) -> Value:
    """The angle between -pi/2 and pi/2 whose tangent is ``x``."""
    size = x.apply("fabs")
    is_steep = size > 1
    slope = is_steep.select(-1 / size, size)
    return _from_slope(is_steep.select(x.like(1), 0), slope).apply("copysign", x)


def arctan2(y: Value, x: Value) -> Value:
    """The angle between -pi and pi of the point ``(x, y)``."""
    rise, run = y.apply("fabs"), x.apply("fabs")
    is_steep = rise > run
    slope = is_steep.select(-x, rise) / is_steep.select(rise, x)
    # Two zeros lie on the x axis, and two infinities on a diagonal.
    slope = rise.equals(run).select(run.equals(0).select(0, x.like(1).apply("copysign", x)), slope)
    quarters = is_steep.select(1, is_negative(x).select(x.like(2), 0))
    return _from_slope(quarters, slope).apply("copysign", y)


def _arc(size: Value) -> tuple[Value, Value, Value, Value]:
    """The series is slow beyond one half. There it gives the arccosine instead, from its chord."""
    is_far = size > 0.5
    chord_squared = size.multiply_add(-2, 2)
    square = is_far.select(chord_squared * 0.25, size * size)
    series = long_polynomial(square, coefficients.ARCSIN[size.type.bits])
    return is_far, chord_squared.apply("sqrt"), square, series


def _from_slope(quarters: Value, slope: Value) -> Value:
    square = slope * slope
    series = long_polynomial(square, coefficients.ARCTAN[slope.type.bits])
    return _turned(quarters, slope, square, series)


def _turned(quarters: Value, lead: Value, square: Value, series: Value) -> Value:
    """``quarters * pi/2 + lead * (1 + square * series)``, with the large terms summed apart."""
    high, low = pieces(QUARTER_TURN, FRACTION_BITS[lead.type.bits] + 1)
    return quarters.multiply_add(high, lead) + (lead * square).multiply_add(series, quarters * low)
