"""The exact remainder of a division of floats."""

from __future__ import annotations

import math

from nativert.kernels.maths.floats import FRACTION_BITS, has_fma, split
from nativert.kernels.maths.libm import patched
from nativert_executor.native.values import F64, I32, Value


def fmod(x: Value, y: Value) -> Value:
    """What is left of ``x``, with its sign, after taking away as many whole ``y`` as fit."""
    a, b = x.apply("fabs"), y.apply("fabs")
    quotient = a / b
    # Below the limit the whole quotient is right or one too many, and either rest is a float.
    if has_fma():
        limit = 2.0 ** (FRACTION_BITS[x.type.bits] + 1)
        rest = quotient.apply("trunc").apply("fma", -b, a)
    else:
        limit = 2.0 ** min(FRACTION_BITS[x.type.bits] + 1, 26)
        whole, (high, low) = quotient.to(I32).to(F64), split(b.to(F64))
        rest = (a.to(F64) - whole * high - whole * low).to(x.type)
    rest = (quotient < limit).select((rest < 0).select(rest + b, rest), math.nan)
    fast = (a < b).select(a, rest).apply("copysign", x)
    return patched(fast, quotient >= limit, "fmod", x, y)
