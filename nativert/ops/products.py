"""Matrix products and convolutions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from nativert.ir import primitives
from nativert.ir.broadcasting import broadcast_shapes, broadcast_to, same_size, with_shape
from nativert.ir.dtypes import BOOL, INT32, DType, widened
from nativert.ir.effects import require
from nativert.ir.graph import Array
from nativert.ir.sizes import Size
from nativert.ir.tracing import describe, located, specialise
from nativert.ops.pointwise import cast
from nativert.ops.shapes import pad, require_windows, reshape, squeeze, swap_axes, unsqueeze
from nativert_executor.errors import ModelError


def _factors(a: Array, b: Array, dtype: DTypeLike | None) -> tuple[Array, Array, DType, DType]:
    """The operands as a kernel multiplies them, the type of the sums, and that of the result."""
    if dtype is None and a.dtype != b.dtype:
        raise ModelError(located(f"cannot multiply {a.dtype} by {b.dtype}"))
    result = a.dtype if dtype is None else np.dtype(dtype)
    sums = INT32 if result == BOOL else widened(result)
    if sums == INT32 and all(x.dtype.name in ("int8", "uint8") for x in (a, b)):
        return a, b, sums, result
    if sums == np.float32 and a.dtype.name == b.dtype.name == "bfloat16":
        return a, b, sums, result
    return cast(a, sums), cast(b, sums), sums, result


def matmul(a: Array, b: Array, dtype: DTypeLike | None = None) -> Array:
    """NumPy's ``a @ b``. With ``dtype`` int32, the operands may be any mix of 8-bit integers."""
    message = f"cannot multiply matrices of shapes {describe(a.shape)} and {describe(b.shape)}"
    require(a.ndim > 0 and b.ndim > 0, message)
    if b.ndim == 1:
        return squeeze(matmul(a, unsqueeze(b, 1), dtype), -1)
    if a.ndim == 1:
        return squeeze(matmul(unsqueeze(a, 0), b, dtype), -2)
    a, b, sums, result = _factors(a, b, dtype)
    depth = same_size(a.shape[-1], b.shape[-2], message)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])

    def fitted(x: Array, rows: Size, columns: Size) -> Array:
        own = (1,) * (len(batch) + 2 - x.ndim) + x.shape[:-2]
        x = reshape(with_shape(x, (*x.shape[:-2], rows, columns)), (*own, rows, columns))
        lengths = [1 if m == 1 else n for m, n in zip(own, batch, strict=True)]
        return broadcast_to(x, (*lengths, rows, columns))

    a, b = fitted(a, a.shape[-2], depth), fitted(b, depth, b.shape[-1])
    return cast(primitives.matmul(a, b, dtype=sums), result)


def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """``x @ weight.T + bias``."""
    product = matmul(x, swap_axes(weight, -1, -2) if weight.ndim > 1 else weight)
    return product if bias is None else product + bias


def per_channel(x: Array, rank: int) -> Array:
    """A vector shaped to broadcast along axis 1 of an array of this rank."""
    return reshape(x, (x.size, *[1] * (rank - 2)))


def convolve(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    strides: Sequence[int] | None = None,
    padding: Sequence[tuple[Size, Size]] = (),
    dilations: Sequence[int] | None = None,
    groups: int = 1,
    dtype: DTypeLike | None = None,
) -> Array:
    """``[n, c, *space]`` with ``[o, c / groups, *window]``. ``dtype`` is as for `matmul`."""
    message = (
        f"cannot convolve {describe(x.shape)} with weights {describe(weight.shape)} "
        f"in {groups} groups"
    )
    require(x.ndim == weight.ndim > 2 and groups > 0, message)
    require(len(padding) <= x.ndim - 2, f"{message}, padded on {len(padding)} axes")
    weight = with_shape(weight, tuple(map(specialise, weight.shape)))
    require(weight.shape[0] % groups == 0, message)
    channels = same_size(x.shape[1], weight.shape[1] * groups, message)
    x, weight, sums, result = _factors(x, weight, dtype)
    x = pad(with_shape(x, (x.shape[0], channels, *x.shape[2:])), padding)
    ones = (1,) * (x.ndim - 2)
    steps, gaps = tuple(strides or ones), tuple(dilations or ones)
    require_windows(x, weight.shape[2:], steps, gaps)
    y = primitives.convolve(x, weight, strides=steps, dilations=gaps, groups=groups, dtype=sums)
    return cast(y if bias is None else y + per_channel(cast(bias, sums), x.ndim), result)
