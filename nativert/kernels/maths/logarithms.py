"""Logarithms, from ``x = 2**n * m`` with ``m`` near one."""

from __future__ import annotations

import math
from fractions import Fraction

from nativert.kernels.maths import coefficients
from nativert.kernels.maths.floats import BIAS, FRACTION_BITS, LN2, bits_of, halves, polynomial
from nativert_executor.native.values import I32, Value

_LN10 = Fraction("2.302585092994045684017991454684364207601101488629")


def log(x: Value) -> Value:
    """The natural logarithm."""
    return with_limits(x, _logarithm(x, Fraction(1)))


def log2(x: Value) -> Value:
    """The logarithm to base 2."""
    return with_limits(x, _logarithm(x, LN2))


def log10(x: Value) -> Value:
    """The logarithm to base 10."""
    return with_limits(x, _logarithm(x, _LN10))


def log1p(x: Value) -> Value:
    """``log(1 + x)``, accurate near zero."""
    total = x + 1
    lost = (x - (total - 1)) / total
    return x.equals(0).select(x, with_limits(total, _logarithm(total, Fraction(1)) + lost))


def log_above_one(excess: Value, doublings: Value | None = None) -> Value:
    """``log((1 + excess) * 2**doublings)``, for an excess from zero to an eighth of the range."""
    shift, one = FRACTION_BITS[excess.type.bits], bits_of(excess.like(1))
    count = (bits_of(excess + 1) - bits_of(excess.like(math.sqrt(0.5)))) >> shift
    scale = (one - (count << shift)).view(excess.type)
    exponent = count.to(I32).to(excess.type)
    # Scaling the two terms apart loses nothing to the rounding of their sum.
    rest = excess.multiply_add(scale, scale - 1)
    return _from_parts(exponent if doublings is None else exponent + doublings, rest, Fraction(1))


def decomposed(x: Value) -> tuple[Value, Value]:
    """``n`` and ``m`` of a positive finite number, with ``m`` between the roots of 1/2 and 2."""
    shift, bias = FRACTION_BITS[x.type.bits], BIAS[x.type.bits]
    is_denormal = x < 2.0 ** (1 - bias)
    least = bits_of(x.like(math.sqrt(0.5)))
    moved = bits_of(is_denormal.select(x * 2.0**shift, x)) + (bits_of(x.like(1)) - least)
    exponent = (moved >> shift).to(I32).to(x.type) - is_denormal.select(x.like(bias + shift), bias)
    return exponent, ((moved & (1 << shift) - 1) + least).view(x.type)


def with_limits(x: Value, logarithm: Value) -> Value:
    """Corrects a logarithm where ``x`` is not positive and finite."""
    limit = x.equals(0).select(x.like(-math.inf), math.nan)
    return (x > 0).select((x < math.inf).select(logarithm, x), limit)


def _logarithm(x: Value, log_of_base: Fraction) -> Value:
    exponent, mantissa = decomposed(x)
    return _from_parts(exponent, mantissa - 1, log_of_base)


def _from_parts(exponent: Value, excess: Value, log_of_base: Fraction) -> Value:
    """The logarithm of ``2**exponent * (1 + excess)``."""
    s = excess / (excess + 2)
    series = polynomial(s * s, coefficients.LOG[s.type.bits])
    # 2s is `excess - s * excess`, which keeps the division's error out of the leading term.
    natural = s.multiply_add((s * s).multiply_add(series, -excess), excess)
    result = natural * float(1 / log_of_base)
    for piece in reversed(halves(LN2 / log_of_base, s)):
        if piece:
            result = exponent.multiply_add(piece, result)
    return result
