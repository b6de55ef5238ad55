"""Elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from nativert import ops
from nativert.frontends.pt2.aten.promotion import common, largest, operand
from nativert.frontends.pt2.aten.registry import PROMOTED, WIDENED, Operands, aten
from nativert.ir.dtypes import BOOL, FLOAT64, DType, is_float
from nativert.ir.graph import Array, Operand


def _unary(names: str, function: Callable[[Array], Array], how: Operands = WIDENED) -> None:
    @aten(names, how)
    def adapter(x: Array) -> Array:
        return function(x)


def _binary(names: str, function: Callable[..., Array], how: Operands = WIDENED) -> None:
    @aten(names, how)
    def adapter(x: Operand, other: Operand) -> Array:
        return function(x, other)


def _rounding(name: str) -> Callable[[Array], Array]:
    return lambda x: ops.apply(name, x) if is_float(x.dtype) else x


for _name in ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "erf"]:
    _unary(_name, partial(ops.apply, _name))
for _name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]:
    _unary(_name, partial(ops.apply, _name))
    _unary(f"a{_name} arc{_name}", partial(ops.apply, f"arc{_name}"))
_unary("floor", _rounding("floor"))
_unary("ceil", _rounding("ceil"))
_unary("trunc fix", _rounding("trunc"))
_unary("frac", lambda x: x - ops.trunc(x))
_unary("abs absolute", ops.absolute)
_unary("neg negative", lambda x: -x)
_unary("square", lambda x: x * x)
_unary("rsqrt", ops.rsqrt)
_unary("reciprocal", lambda x: 1 / x)
_unary("erfc special_erfc", lambda x: 1 - ops.erf(x))
_unary("sign sgn", lambda x: ops.cast(x > 0, x.dtype) - ops.cast(x < 0, x.dtype))
_unary("sinc", lambda x: ops.where(ops.equal(x, 0), 1, ops.sin(x * math.pi) / (x * math.pi)))
_unary("deg2rad", lambda x: x * (math.pi / 180))
_unary("rad2deg", lambda x: x * (180 / math.pi))
_unary("bitwise_not", lambda x: ~x, PROMOTED)
_unary("logical_not", ops.logical_not, Operands.AS_GIVEN)
_unary("isnan", ops.is_nan, Operands.AS_GIVEN)
_unary("isinf", ops.is_inf, Operands.AS_GIVEN)
_unary("isfinite", ops.is_finite, Operands.AS_GIVEN)
_unary("isposinf", lambda x: ops.is_inf(x) & (x > 0), Operands.AS_GIVEN)
_unary("isneginf", lambda x: ops.is_inf(x) & (x < 0), Operands.AS_GIVEN)

_binary("mul multiply", partial(ops.apply, "multiply"))
_binary("floor_divide", partial(ops.apply, "floor_divide"))
_binary("remainder", partial(ops.apply, "remainder"))
_binary("fmod", partial(ops.apply, "fmod"))
_binary("atan2 arctan2", partial(ops.apply, "arctan2"))
_binary("hypot", partial(ops.apply, "hypot"))
_binary("copysign", partial(ops.apply, "copysign"))
_binary("maximum max.other", ops.maximum, PROMOTED)
_binary("minimum min.other", ops.minimum, PROMOTED)
_binary("bitwise_and __and__", partial(ops.apply, "bitwise_and"), PROMOTED)
_binary("bitwise_or __or__", partial(ops.apply, "bitwise_or"), PROMOTED)
_binary("bitwise_xor __xor__", partial(ops.apply, "bitwise_xor"), PROMOTED)
_binary("bitwise_left_shift __lshift__", partial(ops.apply, "left_shift"), PROMOTED)
_binary("bitwise_right_shift __rshift__", partial(ops.apply, "right_shift"), PROMOTED)
_binary("logical_and", lambda a, b: a & b, PROMOTED)
_binary("logical_or", lambda a, b: a | b, PROMOTED)
_binary("logical_xor", lambda a, b: a ^ b, PROMOTED)


def _comparison(names: str, function: Callable[[Array, Array], Array]) -> None:
    _binary(names, lambda a, b: function(*common(a, b)), Operands.AS_GIVEN)


_comparison("eq", ops.equal)
_comparison("ne not_equal", ops.not_equal)
_comparison("lt less", lambda a, b: a < b)
_comparison("le less_equal", lambda a, b: a <= b)
_comparison("gt greater", lambda a, b: a > b)
_comparison("ge greater_equal", lambda a, b: a >= b)


def _scaled(x: Operand, alpha: Operand, like: Operand) -> Operand:
    if isinstance(alpha, int | float) and alpha == 1:
        return x
    return ops.as_array(x, like.dtype if isinstance(like, Array) else None) * alpha


@aten("add", WIDENED)
def add(x: Operand, other: Operand, alpha: Operand = 1) -> Array:
    return ops.apply("add", x, _scaled(other, alpha, x))


@aten("sub subtract", WIDENED)
def sub(x: Operand, other: Operand, alpha: Operand = 1) -> Array:
    return ops.apply("subtract", x, _scaled(other, alpha, x))


@aten("rsub", WIDENED)
def rsub(x: Operand, other: Operand, alpha: Operand = 1) -> Array:
    return sub(other, x, alpha)


@aten("div divide true_divide", WIDENED)
def div(x: Operand, other: Operand, rounding_mode: str | None = None, *, dtype: DType) -> Array:
    if rounding_mode == "floor":
        return ops.apply("floor_divide", x, other)
    if not is_float(dtype):
        return ops.apply("trunc_divide", x, other)
    quotient = ops.apply("divide", x, other)
    return ops.trunc(quotient) if rounding_mode else quotient


@aten("pow float_power", WIDENED)
def power(x: Operand, exponent: Operand) -> Array:
    if isinstance(x, Array):
        return ops.rsqrt(x) if exponent == -0.5 else ops.power(x, exponent)
    return ops.apply("power", x, exponent)


@aten("addcmul", WIDENED)
def addcmul(x: Array, tensor1: Array, tensor2: Array, value: Operand = 1) -> Array:
    return x + tensor1 * value * tensor2


@aten("addcdiv", WIDENED)
def addcdiv(x: Array, tensor1: Array, tensor2: Array, value: Operand = 1) -> Array:
    return x + tensor1 * value / tensor2


@aten("lerp", WIDENED)
def lerp(x: Array, end: Array, weight: Operand) -> Array:
    share, gap = ops.as_array(weight, x.dtype), end - x
    # Starting from the nearer end makes both ends exact.
    return ops.where(ops.absolute(share) < 0.5, x + share * gap, end - gap * (1 - share))


@aten("fmax", PROMOTED)
def fmax(x: Array, other: Array) -> Array:
    return ops.where(ops.is_nan(other) | (x > other), x, other)


@aten("fmin", PROMOTED)
def fmin(x: Array, other: Array) -> Array:
    return ops.where(ops.is_nan(other) | (x < other), x, other)


@aten("logaddexp", WIDENED)
def logaddexp(x: Array, other: Array) -> Array:
    total = ops.maximum(x, other) + ops.log1p(ops.exp(-ops.absolute(x - other)))
    return ops.where(ops.is_inf(x) & ops.equal(x, other), x, total)


@aten("xlogy", WIDENED)
def xlogy(x: Operand, other: Operand) -> Array:
    a, b = common(x, other)
    return ops.where(ops.equal(a, 0) & ~ops.is_nan(b), 0, a * ops.log(b))


@aten("logit special_logit", WIDENED)
def logit(x: Array, eps: float | None = None) -> Array:
    x = x if eps is None else ops.clip(x, eps, 1 - eps)
    return ops.log(x / (1 - x))


@aten("round", WIDENED)
def round_(x: Array, decimals: int = 0) -> Array:
    if not is_float(x.dtype):
        return x
    scale = 10.0 ** abs(decimals)
    return ops.rint(x * scale) / scale if decimals >= 0 else ops.rint(x / scale) * scale


@aten("clamp clip", PROMOTED)
def clamp(x: Array, min: Operand | None = None, max: Operand | None = None) -> Array:
    return ops.clip(x, min, max)


@aten("clamp_min", PROMOTED)
def clamp_min(x: Array, min: Operand) -> Array:
    return ops.maximum(x, min)


@aten("clamp_max", PROMOTED)
def clamp_max(x: Array, max: Operand) -> Array:
    return ops.minimum(x, max)


@aten("nan_to_num")
def nan_to_num(
    x: Array, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Array:
    if not is_float(x.dtype):
        return x
    top = largest(x.dtype)
    if posinf is None and neginf is None:
        return ops.where(ops.is_nan(x), nan or 0, ops.clip(x, -top, top))
    high = ops.where(ops.equal(x, math.inf), top if posinf is None else posinf, x)
    both = ops.where(ops.equal(x, -math.inf), -top if neginf is None else neginf, high)
    return ops.where(ops.is_nan(x), nan or 0, both)


@aten("signbit")
def signbit(x: Array) -> Array:
    return ops.apply("copysign", 1, x) < 0 if is_float(x.dtype) else x < 0


@aten("isclose")
def isclose(
    x: Array, other: Array, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    a, b = (y if is_float(y.dtype) else ops.cast(y, FLOAT64) for y in (x, other))
    gap = ops.absolute(a - b)
    close = ops.equal(x, other) | (ops.is_finite(gap) & (gap <= ops.absolute(b * rtol) + atol))
    return close | (ops.is_nan(a) & ops.is_nan(b)) if equal_nan else close


@aten("where.self where.Scalar where.ScalarSelf where.ScalarOther")
def where(condition: Array, self: Operand, other: Operand, *, dtype: DType) -> Array:
    return ops.where(condition, operand(self, dtype), operand(other, dtype))


@aten("masked_fill")
def masked_fill(x: Array, mask: Array, value: Operand) -> Array:
    return ops.where(ops.cast(mask, BOOL), operand(value, x.dtype), x)
