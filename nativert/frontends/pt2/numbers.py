"""Python's arithmetic on torch's symbolic numbers.

A number is a Python constant, a size, or a scalar array. Arrays hold the symbolic floats, and the
integers that were read from a tensor and have not been needed as a size.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

from nativert import ops
from nativert.ir import sizes
from nativert.ir.dtypes import BOOL, FLOAT64, INT64, is_float
from nativert.ir.graph import Array, literal
from nativert.ir.scalars import SCALARS
from nativert.ir.sizes import Size
from nativert.ir.tracing import can_guard, guard

Number: TypeAlias = "Size | float | Array"

_EXACT_SCALE = 2**16
"""Products of sizes with fractions of smaller terms than this stay exact in a double."""


def _is_real(x: Number) -> bool:
    return isinstance(x, float) or (isinstance(x, Array) and is_float(x.dtype))


def _array(x: Number, is_real: bool) -> Array:
    dtype = FLOAT64 if is_real else INT64
    return ops.cast(ops.as_array(x, dtype), dtype)


def simplest(x: Array) -> Number:
    """A scalar array as a Python number or a size, if its value is known."""
    value = literal(x)
    return x if value is None else value.item()


def _bounded(size: Size) -> Size:
    """Squaring again and again would soon fill any memory."""
    if any(factor.bit_length() > 128 for factor in sizes.terms(size).values()):
        raise OverflowError("an integer has more than 128 bits")
    return size


def _apply(operation: str, *operands: Number) -> Number:
    rule = SCALARS[operation].on_sizes
    if rule and all(map(sizes.is_size, operands)) and (size := rule(*operands)) is not None:
        return _bounded(size)
    is_real = operation in ("divide", "sqrt") or any(map(_is_real, operands))
    return simplest(ops.apply(operation, *(_array(x, is_real) for x in operands)))


def _is_natural(divisor: Size) -> bool:
    """A guard on its sign costs nothing. Dividing arrays instead would fix every size in them."""
    return guard(divisor >= 0) if can_guard(divisor) else sizes.known(divisor >= 0)


def _floor_divide(a: Number, b: Number) -> Number:
    if sizes.is_size(a) and sizes.is_size(b) and _is_natural(b):
        return sizes.floor_divide(a, b)
    return _apply("floor_divide", a, b)


def _remainder(a: Number, b: Number) -> Number:
    if sizes.is_size(a) and sizes.is_size(b) and _is_natural(b):
        return a - sizes.floor_divide(a, b) * b
    return _apply("remainder", a, b)


def _power(base: Number, exponent: Number) -> Number:
    if sizes.is_size(base) and isinstance(exponent, int) and 0 <= exponent <= 16:
        return _bounded(sizes.product([base] * exponent))
    is_inverse = isinstance(exponent, int) and exponent < 0
    return _apply("power", to_float(base) if is_inverse else base, exponent)


def to_float(x: Number) -> Number:
    return simplest(_array(x, is_real=True))


def _fraction(x: Array, *, may_round: bool = False) -> tuple[Size, Size] | None:
    """A float as a ratio of sizes, if no step but the last can have rounded."""
    value = simplest(x)
    if isinstance(value, float) and math.isfinite(value):
        top, bottom = value.as_integer_ratio()
        return (top, bottom) if max(abs(top), bottom) < _EXACT_SCALE else None
    if x.primitive == "cast" and sizes.is_size(size := simplest(x.operands[0])):
        return size, 1
    if x.primitive != "map" or len(x.operands) != 2:
        return None
    left, right = map(_fraction, x.operands)
    if left is None or right is None:
        return None
    (a, b), (c, d) = left, right
    match x.attributes["operation"]:
        case "add":
            return a * d + c * b, b * d
        case "subtract":
            return a * d - c * b, b * d
        case "multiply":
            return a * c, b * d
        case "divide" if sizes.known(c > 0):
            is_exact = isinstance(c, int) and c.bit_count() == 1
            return (a * d, b * c) if is_exact or may_round else None
    return None


def to_int(rounding: str, x: Number) -> Number:
    """Rounds by floor, ceil, trunc or rint. The result is a size wherever it can be one."""
    if not _is_real(x):
        return x
    real = _array(x, is_real=True)
    if (fraction := _fraction(real, may_round=True)) is not None:
        top, bottom = fraction
        if rounding == "floor" or (rounding == "trunc" and sizes.known(top >= 0)):
            return sizes.floor_divide(top, bottom)
        if rounding == "ceil":
            return sizes.ceil_divide(top, bottom)
    return simplest(ops.cast(ops.apply(rounding, real), INT64))


def to_size(x: Number) -> Size:
    """An integer as a size. One that is only known at run time ends a segment."""
    x = simplest(x) if isinstance(x, Array) else x
    if not isinstance(x, Array):
        assert not isinstance(x, float)
        return x
    if ops.is_decidable(x, kinds=""):  # a function of the inputs' sizes, and of no data
        return int(ops.concrete(x))
    x = ops.cast(x, INT64)
    # A measured size is never negative, so a signed one is the difference of two.
    above, below = ops.clip(x, 0, sizes.LARGEST), -ops.clip(x, -sizes.LARGEST, 0)
    return ops.measure(above) - ops.measure(below)


def require(condition: Number, message: str) -> None:
    if isinstance(condition, Array) and not ops.is_decidable(condition, kinds=""):
        ops.check(ops.cast(condition, BOOL), message)
    elif isinstance(condition, Array):
        ops.require(bool(ops.concrete(condition)), message)
    else:
        ops.require(to_size(condition), message)


def _folded(operation: str) -> Callable[..., Number]:
    return lambda *operands: reduce(partial(_apply, operation), operands)


def _swapped(operation: str) -> Callable[..., Number]:
    return lambda a, b: _apply(operation, b, a)


OPERATORS: dict[str, Callable[..., Any]] = {
    "add": _folded("add"),
    "sub": _folded("subtract"),
    "mul": _folded("multiply"),
    "truediv": _folded("divide"),
    "floordiv": _floor_divide,
    "mod": _remainder,
    "pow": _power,
    "neg": partial(_apply, "negative"),
    "pos": lambda x: x,
    "abs": partial(_apply, "absolute"),
    "eq": _folded("equal"),
    "ne": _folded("not_equal"),
    "lt": _folded("less"),
    "le": _folded("less_equal"),
    "gt": _swapped("less"),
    "ge": _swapped("less_equal"),
    "and_": _folded("bitwise_and"),
    "or_": _folded("bitwise_or"),
    "xor": _folded("bitwise_xor"),
    "not": lambda x: _apply("equal", x, 0),
    "lshift": lambda a, b: _apply("multiply", a, _power(2, b)),
    "rshift": lambda a, b: _floor_divide(a, _power(2, b)),
    "max": _folded("maximum"),
    "min": _folded("minimum"),
    "ite": partial(_apply, "where"),
    "sqrt": partial(_apply, "sqrt"),
    "float": to_float,
    "int": partial(to_int, "trunc"),
    "trunc": partial(to_int, "trunc"),
    "floor": partial(to_int, "floor"),
    "ceil": partial(to_int, "ceil"),
    "round": partial(to_int, "rint"),
}
"""By the function's name in ``operator``, ``math`` or ``torch``, without a ``sym_`` prefix."""


def operator_named(path: str) -> Callable[..., Any] | None:
    """The rule for a dotted name such as ``_operator.add`` or ``torch.sym_max``."""
    module, _, name = path.rpartition(".")
    if module not in ("", "math", "torch", "builtins", "_operator"):
        return None
    return OPERATORS.get(name.removeprefix("_").removeprefix("sym_"))
