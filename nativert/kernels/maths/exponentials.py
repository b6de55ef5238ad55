"""Exponentials, as ``2**n * exp(r)`` with a whole ``n`` and a small ``r``."""

from __future__ import annotations

import math
from collections.abc import Callable

from nativert.kernels.maths import coefficients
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
from nativert_executor.native.target import current_target
from nativert_executor.native.values import BOOL, F32, I16, I32, Value

_LANES = 16  # of float32 in an AVX-512 register
_TABLE = [2 ** (step / 32) for step in range(32)]
_LEAST_POWER = -150  # of two that does not round to zero in float32


def exp(x: Value) -> Value:
    """``e ** x``."""
    return _by_register(_exp_from_table, x) if _has_table(x) else exp_of_sum(x)


def exp_of_sum(x: Value, tail: Value | None = None) -> Value:
    """``e ** (x + tail)``, where the tail is a rounding error of ``x``."""
    x = _clamped(x, math.log(2))
    whole, count = nearest(x, math.log2(math.e), offset=2 * BIAS[x.type.bits])
    rest = reduced(x, whole, halves(LN2, x))
    return _scaled(rest if tail is None else rest + tail, count)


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


def _has_table(x: Value) -> bool:
    return x.type.bits == 32 and current_target().vector_bytes == 64


def _exp_from_table(x: Value) -> Value:
    """Ten AVX-512 instructions, with ``n`` in 32nds.

    Huge arguments need no clamp: the quadratic is positive whatever ``r`` becomes, and vscalefps
    takes even NaN times ``2**inf`` to be infinite.
    """
    function = x.function
    power, count = nearest(x, math.log2(math.e), step=1 / len(_TABLE))
    rest = reduced(x, power, pieces(LN2, 24))
    low, high = function.vector(F32, _TABLE[:_LANES]), function.vector(F32, _TABLE[_LANES:])
    entry = function.call("llvm.x86.avx512.vpermi2var.ps.512", x.type, low, count, high, pure=True)
    fraction = (entry * rest).multiply_add(polynomial(rest, coefficients.EXP_NEAR_ZERO), entry)
    # Masked lanes are not computed, so they cannot underflow slowly.
    least = x.like(_LEAST_POWER * math.log(2))
    mask = function.pure(BOOL * _LANES, f"fcmp uge {x}, {least.text}", x).view(I16)  # or NaN
    operands = fraction, power, x.like(0), mask, function.constant(I32, 4)  # 4: the usual rounding
    return function.call("llvm.x86.avx512.mask.scalef.ps.512", x.type, *operands, pure=True)


def _by_register(compute: Callable[[Value], Value], x: Value) -> Value:
    """Applies a function of exactly one register to a value of any width."""
    lanes = x.type.lanes
    if lanes == _LANES:
        return compute(x)
    if lanes < _LANES:
        filled = x.splat(_LANES) if lanes == 1 else x.shuffle([*range(lanes)] * (_LANES // lanes))
        return compute(filled).shuffle(range(lanes))
    parts = range(lanes // 2), range(lanes // 2, lanes)
    low, high = (_by_register(compute, x.shuffle(part)) for part in parts)
    return low.shuffle(range(lanes), high)
