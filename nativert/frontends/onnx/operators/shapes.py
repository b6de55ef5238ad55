"""Making tensors, and changing their shapes."""

from __future__ import annotations

from typing import Any

import numpy as np

from nativert import ops
from nativert.frontends.onnx import sizing
from nativert.frontends.onnx.registry import onnx_op
from nativert.frontends.onnx.tensors import dtype_of
from nativert.frontends.onnx.values import Value, integers, known, one_of, scalar
from nativert.ir import sizes
from nativert.ir.dtypes import FLOAT32, FLOAT64, INT64, DType, is_float, widened
from nativert.ir.graph import Array, number
from nativert.ir.sizes import Size
from nativert.ir.tracing import can_guard, describe, guard, located
from nativert_executor.errors import ModelError

_CONSTANT_TYPES: dict[str, DType | None] = {
    **dict.fromkeys(["value", "sparse_value"]),
    **dict.fromkeys(["value_int", "value_ints"], INT64),
    **dict.fromkeys(["value_float", "value_floats"], FLOAT32),
    **dict.fromkeys(["value_string", "value_strings"], np.dtype(object)),
}


@onnx_op("Constant")
def constant(**attributes: Any) -> Value:
    if len(attributes) != 1 or not attributes.keys() <= _CONSTANT_TYPES.keys():
        raise ModelError(located(f"it must have one value; got {sorted(attributes)}"))
    ((name, value),) = attributes.items()
    dtype = _CONSTANT_TYPES[name]
    return value if dtype is None else known(np.array(value, dtype))


@onnx_op("Identity", any_value=True)
def identity(x: Value) -> Value:
    return x


@onnx_op("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    fill = ops.constant(0, FLOAT32) if value is None else scalar(value)
    return ops.full(ops.as_sizes(shape), fill, fill.dtype)


@onnx_op("Range")
def range_(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    dtype, bounds = start.dtype, [scalar(x) for x in (start, limit, delta)]
    whole = [sizing.whole(x) if is_float(dtype) else x for x in bounds]
    match [None if x is None else sizing.elements(x)[0] for x in whole]:
        case [first, last, int(step)] if sizes.is_size(first) and sizes.is_size(last) and step:
            return ops.arange(first, last, step, dtype)
    start, limit, delta = (
        ops.cast(x, widened(dtype) if is_float(dtype) else INT64) for x in bounds
    )
    ops.check(ops.not_equal(delta, 0), "the step is 0")
    if is_float(dtype):
        count = ops.ceil(ops.cast(limit - start, FLOAT64) / ops.cast(delta, FLOAT64))
    else:
        count = limit - start if number(delta) == 1 else -((start - limit) // delta)
    steps = ops.iota(sizing.natural(ops.cast(ops.maximum(count, 0), INT64)))
    return ops.cast(ops.cast(steps, delta.dtype) * delta + start, dtype)


@onnx_op("EyeLike")
def eye_like(x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    return ops.cast(
        ops.equal(ops.diagonal_numbers(x.shape), k), dtype_of(dtype) if dtype else x.dtype
    )


@onnx_op("Trilu")
def trilu(x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    diagonals, edge = ops.diagonal_numbers(x.shape), 0 if k is None else scalar(k)
    return ops.where(diagonals >= edge if upper else diagonals <= edge, x, 0)


@onnx_op("Shape")
def shape_(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return ops.constant(list(x.shape[start:end]), INT64)


@onnx_op("Size")
def size(x: Array) -> Array:
    return ops.constant(x.size, INT64)


@onnx_op("Reshape")
def reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    lengths = sizing.elements(shape)
    for axis, (length, own) in enumerate(zip(lengths, () if allowzero else x.shape, strict=False)):
        if isinstance(length, Array):
            lengths[axis] = ops.where(ops.equal(length, 0), own, length)
        elif length != own and can_guard(length) and guard(sizes.equal(length, 0)):
            lengths[axis] = own
    given = [ops.as_array(length, INT64) for length in lengths if length != -1]
    for axis, length in enumerate(lengths):
        if isinstance(length, Array):
            rest = -ops.prod(ops.stack(given))
            lengths[axis] = ops.where(ops.equal(length, -1), ops.constant(x.size) // rest, length)
    return ops.reshape(x, [sizing.natural(length) for length in lengths])


@onnx_op("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Array:
    ops.require(abs(axis) <= x.ndim, f"axis {axis} is out of range for {x.ndim} axes")
    return ops.reshape(x, [sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])])


@onnx_op("Squeeze")
def squeeze(x: Array, axes: Array | tuple[int, ...] | None = None) -> Array:
    return ops.squeeze(x, None if axes is None else integers(axes) or None)


@onnx_op("Unsqueeze")
def unsqueeze(x: Array, axes: Array | tuple[int, ...]) -> Array:
    return ops.unsqueeze(x, integers(axes))


@onnx_op("Transpose")
def transpose(x: Array, *, perm: tuple[int, ...] | None = None) -> Array:
    return ops.transpose(x, perm)


@onnx_op("Expand")
def expand(x: Array, shape: Array) -> Array:
    return ops.broadcast_to(x, ops.broadcast_shapes(x.shape, ops.as_sizes(shape)))


@onnx_op("Tile")
def tile(x: Array, repeats: Array) -> Array:
    counts = ops.as_sizes(repeats)
    message = f"cannot repeat the shape {describe(x.shape)} by {describe(counts)}"
    for condition in (len(counts) == x.ndim, *(count >= 0 for count in counts)):
        ops.require(condition, message)
    return ops.tile(x, counts)


@onnx_op("Concat")
def concat(*parts: Array, axis: int) -> Array:
    # torch lets an empty vector be joined to a tensor of any rank, and exports keep that.
    return ops.concat([part for part in parts if part.shape != (0,)] or parts, axis)


@onnx_op("Split")
def split(
    x: Array,
    split: Array | tuple[int, ...] | None = None,
    *,
    output_count: int,
    axis: int = 0,
    num_outputs: int | None = None,
) -> list[Array]:
    lengths: list[Size]
    if split is not None:
        lengths = ops.as_sizes(split) if isinstance(split, Array) else list(split)
    else:
        total, count = x.shape[ops.one_axis(axis, x.ndim)], output_count
        if num_outputs not in (None, count):
            raise ModelError(located(f"num_outputs is {num_outputs}, but it has {count} outputs"))
        lengths = [sizes.ceil_divide(total, count) if num_outputs else total // count] * count
        if num_outputs:
            lengths[-1] = total - sizes.total(lengths[1:])
    return ops.split(x, lengths, axis)


def _image_shape(x: Array) -> tuple[Size, ...]:
    ops.require(x.ndim == 4, f"it needs four axes; got the shape {describe(x.shape)}")
    return x.shape


@onnx_op("DepthToSpace")
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    (batch, depth, height, width), n = _image_shape(x), blocksize
    channels = depth // (n * n)
    if one_of("mode", mode, "DCR", "CRD") == "DCR":
        x = ops.move_axes(ops.reshape(x, (batch, n * n, channels, height, width)), 1, 2)
    x = ops.transpose(ops.reshape(x, (batch, channels, n, n, height, width)), (0, 1, 4, 2, 5, 3))
    return ops.reshape(x, (batch, channels, height * n, width * n))


@onnx_op("SpaceToDepth")
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    (batch, channels, height, width), n = _image_shape(x), blocksize
    x = ops.reshape(x, (batch, channels, height // n, n, width // n, n))
    order = (
        (0, 3, 5, 1, 2, 4) if one_of("mode", mode, "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    )
    return ops.flatten(ops.transpose(x, order), 1, 3)
