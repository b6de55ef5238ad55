"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import math
from functools import partial, reduce

from nativert import ops
from nativert.frontends.onnx import sizing
from nativert.frontends.onnx.registry import Declined, onnx_op
from nativert.frontends.onnx.tensors import dtype_of
from nativert.frontends.onnx.values import one_of, scalar
from nativert.ir.dtypes import BOOL, FLOAT64, INT64, DType, is_float, is_integer, is_native, widened
from nativert.ir.graph import Array, number
from nativert.ops import small_types

_UNARY = {
    "Abs": "absolute",
    "Neg": "negative",
    "Round": "rint",
    **{name: name.lower() for name in ("Ceil", "Floor", "Sqrt", "Erf", "Exp", "Expm1", "Log")},
    **{name: name.lower() for name in ("Log1p", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")},
    **{f"A{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
_BINARY = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    **{name: f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")},
}
_VARIADIC = {"Max": "maximum", "Min": "minimum", "Sum": "add"}


@onnx_op(*_UNARY)
def unary(x: Array, *, op_type: str) -> Array:
    return ops.apply(_UNARY[op_type], x)


@onnx_op(*_BINARY)
def binary(a: Array, b: Array, *, op_type: str) -> Array:
    return ops.apply(_BINARY[op_type], a, b)


@onnx_op(*_VARIADIC)
def variadic(first: Array, *rest: Array, op_type: str) -> Array:
    return reduce(partial(ops.apply, _VARIADIC[op_type]), rest, first)


@onnx_op("Mean")
def mean(first: Array, *rest: Array) -> Array:
    return sum(rest, first) / (1 + len(rest))


@onnx_op("Greater")
def greater(a: Array, b: Array) -> Array:
    return a > b


@onnx_op("GreaterOrEqual")
def greater_or_equal(a: Array, b: Array) -> Array:
    return a >= b


@onnx_op("Not", "BitwiseNot")
def invert(x: Array) -> Array:
    return ~x


@onnx_op("Div")
def div(a: Array, b: Array) -> Array:
    if not is_integer(a.dtype):
        return a / b
    quotient = sizing.quotient(a, b)
    return ops.apply("trunc_divide", a, b) if quotient is None else quotient


@onnx_op("Mod")
def mod(a: Array, b: Array, *, fmod: int = 0) -> Array:
    if (quotient := sizing.quotient(a, b)) is not None:
        return a - quotient * b
    return ops.apply("fmod", a, b) if fmod else a % b


@onnx_op("Pow")
def power(x: Array, exponent: Array) -> Array:
    if exponent.is_static and exponent.size == 1:  # so that a square is seen to be one
        exponent = ops.constant(ops.concrete(exponent))
    # Neither a fractional exponent nor a large odd one may be rounded to the type of the base.
    if exponent.dtype == x.dtype or number(exponent) in (2, 3):
        common = x.dtype
    elif is_float(x.dtype):
        common = FLOAT64 if exponent.dtype == FLOAT64 else widened(x.dtype)
    else:
        common = FLOAT64 if is_float(exponent.dtype) else INT64
    return ops.cast(ops.power(ops.cast(x, common), ops.cast(exponent, common)), x.dtype)


@onnx_op("Reciprocal")
def reciprocal(x: Array) -> Array:
    return 1 / x


@onnx_op("Sign")
def sign(x: Array) -> Array:
    return ops.sign(x)


@onnx_op("BitShift")
def bit_shift(x: Array, amount: Array, *, direction: str) -> Array:
    return x << amount if one_of("direction", direction, "LEFT", "RIGHT") == "LEFT" else x >> amount


@onnx_op("IsNaN")
def is_nan(x: Array) -> Array:
    return ops.is_nan(_native(x))


@onnx_op("IsInf")
def is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    below, above = (ops.equal(_native(x), end) for end in (-math.inf, math.inf))
    return (below & bool(detect_negative)) | (above & bool(detect_positive))


@onnx_op("Where")
def where(condition: Array, if_true: Array, if_false: Array) -> Array:
    return ops.where(condition, if_true, if_false)


@onnx_op("Clip")
def clip_by_attributes(x: Array, *, min: float = -3.4028235e38, max: float = 3.4028235e38) -> Array:
    return ops.clip(x, min, max)


@onnx_op("Clip", since=11)
def clip(x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    return ops.clip(x, *(None if bound is None else scalar(bound) for bound in (low, high)))


def _native(x: Array) -> Array:
    return small_types.widen(x) if x.dtype.itemsize == 1 and not is_native(x.dtype) else x


def _converted(x: Array, dtype: DType, saturate: int) -> Array:
    if x.dtype == dtype:
        return x
    x = _native(x)
    if is_native(dtype):
        is_size = is_float(x.dtype) and is_integer(dtype) and not x.is_static
        lengths = sizing.truncated(x) if is_size else None
        return ops.cast(x if lengths is None else lengths, dtype)
    if small_types.is_whole(dtype):
        if is_float(x.dtype):  # integers wrap, but for floats out of range onnx's reference gives 0
            low, high = small_types.limits(dtype)
            x = ops.where((x > low - 1) & (x < high + 1), x, 0)
        return small_types.narrow_integers(x, dtype)
    # A double would be rounded twice, and e8m0 has rounding modes of its own.
    if dtype.itemsize != 1 or x.dtype == FLOAT64 or "e8m0" in dtype.name:
        raise Declined(f"kernels cannot convert {x.dtype} to {dtype}")
    return small_types.narrow_floats(x, dtype, saturate=bool(saturate))


@onnx_op("Cast")
def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    return _converted(x, dtype_of(to), saturate)


@onnx_op("CastLike")
def cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return _converted(x, like.dtype, saturate)


@onnx_op("BitCast")
def bit_cast(x: Array, *, to: int) -> Array:
    dtype = dtype_of(to)
    ops.require(dtype.itemsize == x.dtype.itemsize, f"{x.dtype} and {dtype} differ in width")
    return ops.cast(x, BOOL) if dtype == BOOL and is_native(x.dtype) else ops.bitcast(x, dtype)
