"""Lengths that a graph computes in tensors, recovered as symbolic sizes where that is exact."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nativert import ops
from nativert.ir import sizes
from nativert.ir.definitions import compute
from nativert.ir.dtypes import FLOAT32, FLOAT64, INT64, is_integer
from nativert.ir.graph import VIEWS, Array, ancestors, literal
from nativert.ir.sizes import Polynomial, Size
from nativert.ir.tracing import can_guard, current, guard, specialise

_LONGEST_SHAPE = 16
_LONGEST_CHAIN = 12
_EXACT = 2**23
"""Below this, float32 holds each integer, and no quotient is rounded to a whole number."""


def elements(x: Array) -> list[Size | Array]:
    """Each element of a small integer tensor: a size, or an int64 scalar if it depends on data."""
    if x.is_static or literal(x) is not None:
        return list(ops.as_sizes(x))
    flat = ops.reshape(x, [specialise(x.size)])
    items = [ops.select(flat, 0, index) for index in range(specialise(x.size))]
    return [
        ops.as_sizes(item)[0]
        if item.is_static or literal(item) is not None
        else ops.cast(item, INT64)
        for item in items
    ]


def natural(item: Size | Array) -> Size:
    """An element that must not be negative, as a size."""
    return ops.as_sizes(item)[0] if isinstance(item, Array) else item


def quotient(a: Array, b: Array) -> Array | None:
    """``a // b`` as a constant, if both are sizes for which every way of rounding is down."""
    top, bottom = literal(a), literal(b)
    if top is None or bottom is None or not (top.dtype.hasobject or bottom.dtype.hasobject):
        return None
    conditions = [*(n >= 0 for n in ops.as_sizes(a)), *(n > 0 for n in ops.as_sizes(b))]
    if not (can_guard(*conditions) and all(map(guard, conditions))):
        return None
    ops.broadcast_shapes(a.shape, b.shape)
    return ops.constant(
        _each(sizes.floor_divide, top.astype(object), bottom.astype(object)), a.dtype
    )


@dataclass(frozen=True)
class _Ratio:
    top: Size
    bottom: int = 1

    def floor(self) -> _Ratio:
        return _Ratio(self.top // self.bottom)

    def ceil(self) -> _Ratio:
        return _Ratio(sizes.ceil_divide(self.top, self.bottom))

    def trunc(self) -> _Ratio:
        if self.bottom != 1 and not can_guard(self.top):
            raise _Inexact
        return self.floor() if self.bottom == 1 or guard(self.top >= 0) else self.ceil()


class _Inexact(Exception):
    """Floating point might not give what integer arithmetic does."""


def _divide(a: _Ratio, b: _Ratio) -> _Ratio:
    if not isinstance(b.top, int) or b.top <= 0:
        raise _Inexact
    return _Ratio(a.top * b.bottom, a.bottom * b.top)


_ROUNDINGS = {"floor": _Ratio.floor, "ceil": _Ratio.ceil, "trunc": _Ratio.trunc}
_ARITHMETIC: dict[str, Callable[..., _Ratio]] = {
    "add": lambda a, b: _Ratio(a.top * b.bottom + b.top * a.bottom, a.bottom * b.bottom),
    "subtract": lambda a, b: _Ratio(a.top * b.bottom - b.top * a.bottom, a.bottom * b.bottom),
    "multiply": lambda a, b: _Ratio(a.top * b.top, a.bottom * b.bottom),
    "divide": _divide,
}


def truncated(x: Array) -> Array | None:
    """Floats such as ``floor(height / 2)`` as a constant of int64 sizes, if they are just that.

    Exporters leave such arithmetic behind, and measuring its result would lose what it equals.
    """
    return _as_sizes(x, _Ratio.trunc)


def whole(x: Array) -> Array | None:
    """Like `truncated`, but only for floats that are whole numbers already."""

    def unchanged(ratio: _Ratio) -> _Ratio:
        if ratio.bottom != 1:
            raise _Inexact
        return ratio

    return _as_sizes(x, unchanged)


def _as_sizes(x: Array, rounding: Callable[[_Ratio], _Ratio]) -> Array | None:
    met: list[_Ratio] = []
    try:
        ratios = _each(rounding, _ratios(x, met, _LONGEST_CHAIN))
    except (_Inexact, IndexError):
        return None
    tops = [ratio.top for ratio in met]
    if not can_guard(*tops) or not all(guard(n < _EXACT) and guard(n > -_EXACT) for n in tops):
        return None
    weights = (node for node in ancestors(x) if node.primitive == "weight")
    current().baked.update(node.attributes["source"] for node in weights)
    return ops.constant(_each(lambda ratio: ratio.top, ratios), INT64)


def _each(function: Callable[..., Any], *arrays: Any) -> Any:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _ratio(number: Any) -> _Ratio:
    if isinstance(number, Polynomial):
        return _Ratio(number)
    if not np.isfinite(number):
        raise _Inexact
    return _Ratio(*number.as_integer_ratio())


def _ratios(x: Array, met: list[_Ratio], depth: int) -> Any:
    shape: Any = x.shape
    is_small = isinstance(x.size, int) and 0 < x.size <= _LONGEST_SHAPE
    if not (is_small and depth and (is_integer(x.dtype) or x.dtype in (FLOAT32, FLOAT64))):
        raise _Inexact
    operation = x.attributes.get("operation") if x.primitive == "map" else None
    if (value := literal(x)) is not None:
        result = _each(_ratio, value.astype(object))
    elif x.primitive == "weight":
        result = _each(_ratio, x.attributes["source"].read().astype(object))
    elif is_integer(x.dtype):
        raise _Inexact
    elif x.primitive == "cast":
        result = _ratios(x.operands[0], met, depth - 1)
    elif operation in _ROUNDINGS:
        result = _each(_ROUNDINGS[operation], _ratios(x.operands[0], met, depth - 1))
    elif operation in _ARITHMETIC:
        operands = [_ratios(operand, met, depth - 1) for operand in x.operands]
        # A quotient has been rounded, unless it is by a power of two.
        if any(ratio.bottom.bit_count() != 1 for operand in operands for ratio in operand.ravel()):
            raise _Inexact
        result = _each(_ARITHMETIC[operation], *operands)
    elif x.primitive in VIEWS or x.primitive == "concat":
        if not all(isinstance(start, int) for start in x.attributes.get("starts", ())):
            raise _Inexact
        operands = [_ratios(operand, met, depth - 1) for operand in x.operands]
        result = compute(x.primitive, operands, shape, np.dtype(object), x.attributes)
    else:
        raise _Inexact
    met.extend(result.ravel())
    return result
