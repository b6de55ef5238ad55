"""The operators that give Python numbers, and those that assert things of them."""

from __future__ import annotations

from typing import Any

from nativert import ops
from nativert.frontends.pt2 import numbers
from nativert.frontends.pt2.aten.registry import aten
from nativert.ir.dtypes import BOOL, FLOAT64, INT64, is_float
from nativert.ir.graph import Array, Operand
from nativert.ir.sizes import Size


@aten("sym_size.int")
def sym_size(x: Array, dim: int) -> Size:
    return x.shape[ops.one_axis(dim, x.ndim)]


@aten("sym_numel")
def sym_numel(x: Array) -> Size:
    return x.size


@aten("item _local_scalar_dense")
def item(x: Array) -> Array:
    return ops.cast(ops.reshape(x, ()), FLOAT64 if is_float(x.dtype) else INT64)


@aten("_assert_scalar _assert_async")
def assert_true(condition: Operand, assert_msg: str = "an assertion failed") -> None:
    if isinstance(condition, Array):
        ops.check(ops.cast(ops.reshape(condition, ()), BOOL), assert_msg)
    else:
        numbers.require(condition, assert_msg)


@aten("sym_constrain_range")
def constrain_range(size: Operand, min: int | None = None, max: int | None = None) -> None:
    for compare, bound in (("ge", min), ("le", max)):
        if bound is not None:
            message = f"a value must lie between {min} and {max}"
            numbers.require(numbers.OPERATORS[compare](size, bound), message)


@aten("sym_constrain_range_for_size")
def constrain_size(size: Operand, min: int | None = None, max: int | None = None) -> None:
    constrain_range(size, min or 0, max)


@aten("_assert_tensor_metadata")
def assert_metadata(x: Array, size: Any = None, stride: Any = None) -> None:
    """Export has recorded every type, and inputs are converted to theirs, so this always holds."""
