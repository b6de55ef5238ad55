"""Exponentials, as ``2**n * exp(r)`` with a whole ``n`` and a small ``r``."""

from __future__ import annotations

import math

from nativert.kernels.maths import avx512, coefficients
from nativert.kernels.maths.floats import (
    BIAS,
    FRACTION_BITS,
    LN2,
    halves,
    nearest,
    pieces,
    polynomial,
    reduced,
)
from nativert_executor.native.values import F32, I32, Value

_TABLE_SIZES = {32: 32, 64: 16}
_TAYLOR = (1, 1 / 2, 1 / 6, 1 / 24)


def exp(x: Value) -> Value:
    """``e ** x``."""
    return avx512.by_register(exp_from_table, x) if avx512.is_present() else exp_of_sum(x)


def exp_of_sum(x: Value, tail: Value | None = None) -> Value:
    """``e ** (x + tail)``, where the tail is a rounding error of ``x``."""
    x = _clamped(x, math.log(2))
    whole, count = nearest(x, math.log2(math.e), offset=2 * BIAS[x.type.bits])
    rest = reduced(x, whole, halves(LN2, x))
    return _scaled(rest if tail is None else rest + tail, count)


def exp_from_table(x: Value, tail: Value | None = None) -> Value:
    """The same for one AVX-512 register, with ``n`` in steps: ten instructions in float32.

    Huge arguments need no clamp, as a polynomial of even degree is positive whatever ``r`` becomes.
    """
    bits, size = x.type.bits, _TABLE_SIZES[x.type.bits]
    power, count = nearest(x, math.log2(math.e), step=1 / size)
    rest = reduced(x, power, pieces(LN2, FRACTION_BITS[bits] + 1))
    rest = rest if tail is None else rest + tail
    # Whoever brings a tail wants more than float32's short series gives.
    series = _TAYLOR if tail is not None and bits == 32 else coefficients.EXP_NEAR_ZERO[bits]
    entry = avx512.looked_up([2 ** (step / size) for step in range(size)], count)
    fraction = (entry * rest).multiply_add(polynomial(rest, series), entry)
    return avx512.scaled(fraction, power, least=-BIAS[bits] - FRACTION_BITS[bits])


def exp2(x: Value) -> Value:
    """``2 ** x``."""
    x = _clamped(x, 1)
    whole, count = nearest(x, 1, offset=2 * BIAS[x.type.bits])
    return _scaled((x - whole) * math.log(2), count)


def narrow_exp2(x: Value) -> Value:
    """``2 ** x`` in float32, of a float64 that float32 would hold too coarsely."""
    x = x.maximum(-2 * BIAS[32]).minimum(BIAS[32] + 2)
    whole, count = nearest(x, 1, offset=2 * BIAS[32])
    return _scaled((x - whole).to(F32) * math.log(2), count.to(I32))


def expm1(x: Value) -> Value:
    """``e ** x - 1``, accurate near zero."""
    bits = x.type.bits
    inside = x.maximum(-40).minimum((BIAS[bits] + 1.25) * math.log(2))
    # Working with half the result keeps the greatest power of two finite.
    whole, count = nearest(inside, math.log2(math.e), offset=BIAS[bits] - 1)
    half_scale = (count << FRACTION_BITS[bits]).view(x.type)
    rest = reduced(inside, whole, halves(LN2, x))
    small = (rest * rest).multiply_add(polynomial(rest, coefficients.EXP[bits]), rest)
    half = half_scale.multiply_add(small, half_scale - 0.5)
    return (x.apply("fabs") < 2.0**-60).select(x, half + half)


def _clamped(x: Value, doubling: float) -> Value:
    """At the low end both of ``_scaled``'s factors are zero, so -inf meets no slow denormal."""
    bias = BIAS[x.type.bits]
    return x.maximum(-2 * bias * doubling).minimum((bias + 2) * doubling)


def _scaled(rest: Value, count: Value) -> Value:
    """``exp(rest) * 2**n``. ``count`` is n plus twice the bias: two factors reach the denormals."""
    bits = rest.type.bits
    result = polynomial(rest, (1, 1, *coefficients.EXP[bits]))
    first = count >> 1
    for exponent in (first, count - first):
        result *= (exponent << FRACTION_BITS[bits]).view(rest.type)
    return result
