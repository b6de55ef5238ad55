"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import math
from functools import partial, reduce

from nativert import ops
from nativert.frontends.onnx import sizing
from nativert.frontends.onnx.registry import Declined, onnx_op
from nativert.frontends.onnx.tensors import dtype_of
from nativert.frontends.onnx.values import scalar
from nativert.ir.dtypes import BOOL, FLOAT64, INT64, DType, is_float, is_integer, is_native, widened
from nativert.ir.graph import Array, literal, number
from nativert.ir.sizes import Polynomial
from nativert.ir.tracing import can_guard, guard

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


def _are_natural_sizes(a: Array, b: Array) -> bool:
    """Whether these are sizes for which rounding down and rounding towards zero agree."""
    top, bottom = literal(a), literal(b)
    if top is None or bottom is None or not is_integer(a.dtype):
        return False
    items = [n if isinstance(n, Polynomial) else int(n) for n in (*top.flat, *bottom.flat)]
    return can_guard(*items) and all(guard(n >= 0) for n in items)


@onnx_op("Div")
def div(a: Array, b: Array) -> Array:
    if not is_integer(a.dtype):
        return a / b
    return a // b if _are_natural_sizes(a, b) else ops.apply("trunc_divide", a, b)


@onnx_op("Mod")
def mod(a: Array, b: Array, *, fmod: int = 0) -> Array:
    return ops.apply("fmod", a, b) if fmod and not _are_natural_sizes(a, b) else a % b


@onnx_op("Pow")
def power(x: Array, exponent: Array) -> Array:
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
    return x << amount if direction == "LEFT" else x >> amount


@onnx_op("IsNaN")
def is_nan(x: Array) -> Array:
    if not is_native(x.dtype):
        raise Declined(f"kernels cannot compute with {x.dtype}")
    return ops.is_nan(x)


@onnx_op("IsInf")
def is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    below, above = ops.equal(x, -math.inf), ops.equal(x, math.inf)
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


def _converted(x: Array, dtype: DType) -> Array:
    if x.dtype != dtype and not is_native(dtype):
        raise Declined(f"kernels cannot convert to {dtype}")
    is_size = is_float(x.dtype) and is_integer(dtype) and not x.is_static
    lengths = sizing.truncated(x) if is_size else None
    return ops.cast(x if lengths is None else lengths, dtype)


@onnx_op("Cast")
def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    return _converted(x, dtype_of(to))


@onnx_op("CastLike")
def cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return _converted(x, like.dtype)


@onnx_op("BitCast")
def bit_cast(x: Array, *, to: int) -> Array:
    dtype = dtype_of(to)
    ops.require(dtype.itemsize == x.dtype.itemsize, f"{x.dtype} and {dtype} differ in width")
    return ops.cast(x, BOOL) if dtype == BOOL and is_native(x.dtype) else ops.bitcast(x, dtype)
