"""The floating-point techniques that the elementary functions share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from nativert_executor.native.target import current_target
from nativert_executor.native.values import Operand, Type, Value

# By the bits of the float.
FRACTION_BITS = {32: 23, 64: 52}
BIAS = {32: 127, 64: 1023}
HALF_BITS = {32: 15, 64: 41}  # in the first of `halves`

LN2 = Fraction("0.693147180559945309417232121458176568075500134360")
QUARTER_TURN = Fraction("1.57079632679489661923132169163975144209858469968755291048747")


def has_fma() -> bool:
    """Whether ``multiply_add`` rounds once."""
    target = current_target()
    return not target.is_x86 or "fma" in target.features


def bits_of(value: Value) -> Value:
    """A float's bits, as an unsigned integer."""
    return value.view(Type("u", value.type.bits))


def is_negative(value: Value) -> Value:
    """Whether a float's sign is set, as it is for -0."""
    return value.view(Type("i", value.type.bits)) < 0


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule, with the coefficients given lowest degree first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, coefficient)
    return total


def long_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The same in two chains that run side by side, but for the terms whose rounding matters."""
    careful = len(coefficients) // 5
    odd, even = (polynomial(x * x, coefficients[first::2]) for first in (careful, careful + 1))
    total = even.multiply_add(x, odd)
    for coefficient in reversed(coefficients[:careful]):
        total = total.multiply_add(x, coefficient)
    return total


def nearest(x: Value, factor: float, *, step: float = 1, offset: int = 0) -> tuple[Value, Value]:
    """The multiple of ``step`` nearest ``x * factor``, and the count of its steps plus ``offset``.

    Adding a number whose last place is ``step`` does the rounding, and leaves the count in the low
    bits of the sum. The high bits of the count mean nothing.
    """
    shifter = (1.5 * 2 ** FRACTION_BITS[x.type.bits] + offset) * step
    shifted = x + shifter if factor == 1 else x.multiply_add(factor, shifter)
    return shifted - shifter, bits_of(shifted)


def pieces(constant: Fraction, *widths: int) -> list[float]:
    """Terms of a positive constant with that many significant bits each, and then the rest."""
    terms = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(constant)[1] - width)
        terms.append(float(constant // unit * unit))
        constant %= unit
    return [*terms, float(constant)]


def halves(constant: Fraction, like: Value) -> list[float]:
    """A constant in two pieces, the first so short that its product with an exponent is exact."""
    return pieces(constant, HALF_BITS[like.type.bits])


def reduced(x: Value, count: Value, period: Sequence[float]) -> Value:
    """``x - count * period``, a piece of the period at a time so that cancellation is harmless."""
    for piece in period:
        x = count.multiply_add(-piece, x)
    return x


def exact_sum(large: Value, small: Value) -> tuple[Value, Value]:
    """The rounded sum and its error. ``large`` is zero, or no smaller in exponent."""
    total = large + small
    return total, small - (total - large)


def split(x: Value) -> tuple[Value, Value]:
    """A float64 as the sum of its leading 26 bits and its other 27."""
    high = (bits_of(x) & -(1 << 27)).view(x.type)
    return high, x - high


def exact_product(a: Value, factor: Operand) -> tuple[Value, Value]:
    """The rounded product and its error. Float32 needs FMA for it."""
    b = a.like(factor)
    product = a * b
    if has_fma():
        return product, a.apply("fma", b, -product)
    (a_high, a_low), (b_high, b_low) = split(a), split(b)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
