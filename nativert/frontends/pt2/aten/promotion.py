"""torch's rules for arguments: the type that mixed operands meet in, and the meaning of ``dim``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from nativert import ops
from nativert.ir.dtypes import BOOL, FLOAT32, INT64, DType, is_float
from nativert.ir.graph import Array, Operand
from nativert.ir.sizes import Size

Dims: TypeAlias = int | Sequence[int] | None
Sizes: TypeAlias = Sequence[Size]
Pair: TypeAlias = tuple[Array, Array]


def _category(dtype: DType) -> int:
    return 2 if is_float(dtype) else int(dtype != BOOL)


def _promote(a: DType, b: DType) -> DType:
    if _category(a) != _category(b):
        return max(a, b, key=_category)
    if is_float(a) and a != b:
        return FLOAT32 if a.itemsize == b.itemsize else max(a, b, key=lambda d: d.itemsize)
    return np.promote_types(a, b)


def _standing(x: Operand) -> tuple[int, DType]:
    """Tensors with axes outrank those without, which outrank Python's numbers."""
    if isinstance(x, Array):
        return 1 + (x.ndim > 0), x.dtype
    return 0, BOOL if isinstance(x, bool) else FLOAT32 if isinstance(x, float) else INT64


def common(a: Operand, b: Operand) -> tuple[Array, Array]:
    """Both in ``torch.result_type``: the lower in rank counts only if it is of a higher kind."""
    (low, weak), (high, dtype) = sorted(map(_standing, (a, b)), key=lambda pair: pair[0])
    if low == high or _category(weak) > _category(dtype):
        dtype = _promote(weak, dtype)
    return operand(a, dtype), operand(b, dtype)


def operand(x: Operand, dtype: DType) -> Array:
    """A tensor or a number as an array of ``dtype``."""
    return ops.cast(ops.as_array(x, dtype), dtype)


def largest(dtype: DType) -> float:
    """The greatest finite value of a floating type."""
    if dtype.kind == "f":
        return float(np.finfo(dtype).max)
    import ml_dtypes

    return float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]


def with_axis(x: Array) -> Array:
    """torch lets ``dim`` treat a scalar as a vector. The result loses the axis again by itself."""
    return x if x.ndim else ops.reshape(x, [1])


def reduced(x: Array, dim: Dims) -> tuple[int, ...]:
    """The axes of a reduction, where an empty list means all of them."""
    return ops.all_axes(None if dim == [] or x.ndim == 0 else dim, x.ndim)


def per_axis(values: Size | Sequence[Size], rank: int) -> list[Any]:
    """One value may stand for all spatial axes."""
    listed = list(values) if isinstance(values, Sequence) else [values]
    return listed * rank if len(listed) == 1 else listed
