"""Powers: products for small constant exponents, and otherwise ``exp(y * log(x))``.

The exponential magnifies the logarithm's error, so that is taken with more than the usual bits.
"""

from __future__ import annotations

import math
from fractions import Fraction

from nativert.kernels.maths import coefficients
from nativert.kernels.maths.exponentials import exp_of_sum, narrow_exp2
from nativert.kernels.maths.floats import LN2, exact_product, exact_sum, halves, pieces, polynomial
from nativert.kernels.maths.logarithms import decomposed, with_limits
from nativert_executor.native.values import F64, Value


def whole_power(x: Value, exponent: int) -> Value:
    """``x`` to a power that is not negative, by squaring."""
    if exponent < 2:
        return x if exponent else x.like(1)
    even = whole_power(x * x, exponent // 2)
    return even * x if exponent % 2 else even


def power(x: Value, y: Value) -> Value:
    """C's ``pow``. As in NumPy, a constant exponent of one half means the square root."""
    if y.number in (-2, -1, 0, 1, 2, 3, 4):
        return whole_power(1 / x if y.number < 0 else x, abs(int(y.number)))
    if y.number == 0.5:
        return x.apply("sqrt")
    size = x.apply("fabs")
    if y.number == -0.5:
        return 1 / (x.equals(0) | x.equals(-math.inf)).select(size, x).apply("sqrt")
    result = _narrow_power(size, y) if x.type.bits == 32 else _wide_power(size, y)
    is_whole = y.apply("trunc").equals(y)
    is_odd = is_whole & ((y * 0.5).apply("trunc") * 2).differs(y)
    result = (y.equals(0) | size.equals(1) & (is_whole | (x > 0))).select(1, result)
    result = is_odd.select(result.apply("copysign", x), result)
    return ((x < 0) & (x > -math.inf) & ~is_whole).select(math.nan, result)


def _narrow_power(x: Value, y: Value) -> Value:
    exponent, mantissa = decomposed(x)
    exponent, mantissa = with_limits(x, exponent).to(F64), mantissa.to(F64)
    s = (mantissa - 1) / (mantissa + 1)
    logarithm = s.multiply_add(polynomial(s * s, coefficients.LOG2_FOR_POWER), exponent)
    return narrow_exp2(logarithm * y.to(F64))


def _wide_power(x: Value, y: Value) -> Value:
    logarithm, tail = _double_logarithm(x)
    product, error = exact_product(with_limits(x, logarithm), y)
    in_range = product.apply("fabs") < 1000
    return exp_of_sum(product, in_range.select(tail.multiply_add(y, error), 0))


def _double_logarithm(x: Value) -> tuple[Value, Value]:
    """The logarithm of a float64 to about 65 bits, as a rounded value and its error."""
    exponent, mantissa = decomposed(x)
    excess = mantissa - 1
    divisor, divisor_tail = exact_sum(x.like(2), excess)
    s = excess / divisor
    back, back_tail = exact_product(s, divisor)
    s_tail = (excess - back - back_tail - s * divisor_tail) / divisor

    # The series is 2s + s³ (2/3 + s² P(s²)), and `s_tail` enters through its slope.
    square, square_tail = exact_product(s, s)
    cube, cube_tail = exact_product(square, s)
    two_thirds, rest = pieces(Fraction(2, 3), 53)
    higher = square.multiply_add(polynomial(square, coefficients.LOG_FOR_POWER), rest)
    factor, factor_tail = exact_sum(x.like(two_thirds), higher)
    term, tail = exact_product(cube, factor)
    tail += cube * factor_tail + square_tail.multiply_add(s, cube_tail) * factor
    tail += s_tail * polynomial(square, (2, 2, 2))

    high, low = halves(LN2, x)
    series, series_tail = exact_sum(s + s, term)
    total, total_tail = exact_sum(exponent * high, series)
    return exact_sum(total, exponent.multiply_add(low, tail + series_tail + total_tail))
