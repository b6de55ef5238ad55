"""Powers: products for small constant exponents, and otherwise ``exp(y * log(x))``.

The exponential magnifies the logarithm's error, so that is taken with more than the usual bits.
"""

from __future__ import annotations

import math
from decimal import Context
from fractions import Fraction
from functools import cache

from nativert.kernels.maths import avx512, coefficients
from nativert.kernels.maths.exponentials import exp_from_table, exp_of_sum, narrow_exp2
from nativert.kernels.maths.floats import (
    HALF_BITS,
    LN2,
    exact_product,
    exact_sum,
    halves,
    long_polynomial,
    nearest,
    pieces,
    polynomial,
)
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
    if avx512.is_present():
        plain = avx512.by_register(_power_from_tables, size, y)
    else:
        plain = _narrow_power(size, y) if x.type.bits == 32 else _wide_power(size, y)
    result = x.function.variable(plain)
    with x.function.when((~(x > 0) | plain.differs(plain)).any()):
        result.value = _with_special_cases(x, y, plain)
    return result.value


def _with_special_cases(x: Value, y: Value, result: Value) -> Value:
    """Corrects ``exp(y * log(|x|))`` where ``x`` is not positive, or that product is NaN."""
    is_whole = y.apply("trunc").equals(y)
    is_odd = is_whole & ((y * 0.5).apply("trunc") * 2).differs(y)
    result = (y.equals(0) | x.equals(1) | x.equals(-1) & is_whole).select(1, result)
    result = is_odd.select(result.apply("copysign", x), result)
    return ((x < 0) & (x > -math.inf) & ~is_whole).select(math.nan, result)


def _power_from_tables(x: Value, y: Value) -> Value:
    exponent, mantissa = avx512.exponent(x), avx512.mantissa(x)
    # A reciprocal of five bits leaves an exact, small excess, and has its logarithm in a table.
    inverse, count = nearest(avx512.reciprocal(mantissa), 1, step=1 / 32)
    excess = mantissa.multiply_add(inverse, -1)
    exponent -= avx512.exponent(inverse)
    high, low = (
        exponent.multiply_add(piece, avx512.looked_up(table, count))
        for piece, table in zip(halves(LN2, x), _logarithm_tables(x.type.bits), strict=True)
    )

    half = excess * -0.5
    lead = half.multiply_add(excess, excess)
    total, tail = exact_sum(high, lead)
    tail += half.multiply_add(excess, excess - lead) + low
    series = long_polynomial(excess, coefficients.LOG_NEAR_ONE[x.type.bits])
    logarithm, tail = exact_sum(total, (excess * excess * excess).multiply_add(series, tail))

    is_finite = exponent.apply("fabs") < math.inf
    product, error = exact_product(is_finite.select(logarithm, exponent), y)
    return exp_from_table(product, tail.multiply_add(y, error))


@cache
def _logarithm_tables(bits: int) -> tuple[list[float], list[float]]:
    """``-log(n / 16)`` for n from 16 to 31, cut in two at the same place as ``halves`` cuts."""
    context, unit = Context(prec=40), Fraction(1, 2 ** HALF_BITS[bits])
    logarithms = [-Fraction(context.ln(context.divide(n, 16))) for n in range(16, 32)]
    return [float(x // unit * unit) for x in logarithms], [float(x % unit) for x in logarithms]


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
