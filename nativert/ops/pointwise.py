"""Elementwise maths. Operands broadcast and share one dtype; front ends do the promotion."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from nativert.ir import primitives
from nativert.ir.broadcasting import apply, as_array, broadcast_shapes, broadcast_to
from nativert.ir.dtypes import BOOL, is_float
from nativert.ir.graph import Array, Operand, number


def _scalar(name: str) -> Callable[..., Array]:
    return partial(apply, name)


absolute, sqrt, exp, log = map(_scalar, ["absolute", "sqrt", "exp", "log"])
log1p, expm1, tanh, erf = map(_scalar, ["log1p", "expm1", "tanh", "erf"])
floor, ceil, rint, trunc = map(_scalar, ["floor", "ceil", "rint", "trunc"])
maximum, minimum, where = map(_scalar, ["maximum", "minimum", "where"])
equal, not_equal, sin, cos = map(_scalar, ["equal", "not_equal", "sin", "cos"])


def cast(x: Array, dtype: DTypeLike) -> Array:
    return primitives.cast(x, dtype=np.dtype(dtype))


def bitcast(x: Array, dtype: DTypeLike) -> Array:
    """The same bits as another type of the same width."""
    return primitives.bitcast(x, dtype=np.dtype(dtype))


def power(x: Array, exponent: Operand) -> Array:
    """Small whole constant powers are multiplied out."""
    exponent = as_array(exponent, x.dtype)
    x = broadcast_to(x, broadcast_shapes(x.shape, exponent.shape))
    match number(exponent):
        case 2:
            return x * x
        case 3:
            return x * x * x
        case 4:
            return (x * x) * (x * x)
        case 0.5:
            return sqrt(x)
        case -1 if is_float(x.dtype):
            return 1 / x
    return apply("power", x, exponent)


def rsqrt(x: Array) -> Array:
    return 1 / sqrt(x)


def sign(x: Array) -> Array:
    """NaN stays NaN."""
    positive = where(x > 0, 1, x)
    return positive if x.dtype.kind == "u" else where(x < 0, -1, positive)


def is_nan(x: Array) -> Array:
    return not_equal(x, x) if is_float(x.dtype) else broadcast_to(as_array(False), x.shape)


def is_inf(x: Array) -> Array:
    return equal(absolute(x), math.inf) if is_float(x.dtype) else is_nan(x)


def is_finite(x: Array) -> Array:
    return absolute(x) < math.inf if is_float(x.dtype) else ~is_nan(x)


def logical_not(x: Array) -> Array:
    return ~cast(x, BOOL)


def clip(x: Array, low: Operand | None, high: Operand | None) -> Array:
    """``high`` wins where it is below ``low``."""
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def relu(x: Array) -> Array:
    return maximum(x, 0)


def leaky_relu(x: Array, slope: Operand) -> Array:
    return where(x < 0, x * slope, x)


def elu(x: Array, alpha: float = 1.0, rate: float = 1.0) -> Array:
    """A ``rate`` of ``1 / alpha`` makes it CELU."""
    return where(x < 0, expm1(x if rate == 1 else x * rate) * alpha, x)


def sigmoid(x: Array) -> Array:
    return 1 / (1 + exp(-x))


def hard_sigmoid(x: Array, alpha: float = 1 / 6, beta: float = 0.5) -> Array:
    return clip(x * alpha + beta, 0, 1)


def hard_swish(x: Array) -> Array:
    return x * hard_sigmoid(x)


def softplus(x: Array) -> Array:
    return relu(x) + log1p(exp(-absolute(x)))


def gelu(x: Array, *, approximate: bool = False) -> Array:
    if approximate:
        # (1 + tanh(y)) / 2 is sigmoid(2y), which is cheaper and does not cancel.
        scale = 2 * math.sqrt(2 / math.pi)
        return x / (1 + exp(x * (x * x * (-0.044715 * scale) - scale)))
    return x * 0.5 * (1 + erf(x * math.sqrt(0.5)))
