"""Random operators. The reader has made one seed for the model from their ``seed`` attributes."""

from __future__ import annotations

from collections.abc import Sequence

from nativert import ops
from nativert.frontends.onnx.registry import onnx_op
from nativert.frontends.onnx.tensors import dtype_of
from nativert.frontends.onnx.values import scalar
from nativert.ir.dtypes import FLOAT32, DType, widened
from nativert.ir.graph import Array, number
from nativert.ir.sizes import Size
from nativert.ops import random


def _layout(like: Array | None, shape: Sequence[int], code: int) -> tuple[Sequence[Size], DType]:
    default = FLOAT32 if like is None else like.dtype
    return shape if like is None else like.shape, dtype_of(code) if code else default


@onnx_op("RandomNormal", "RandomNormalLike")
def random_normal(
    like: Array | None = None,
    *,
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float = 0.0,
    shape: Sequence[int] = (),
) -> Array:
    lengths, to = _layout(like, shape, dtype)
    return ops.cast(random.normal(lengths, widened(to)) * scale + mean, to)


@onnx_op("RandomUniform", "RandomUniformLike")
def random_uniform(
    like: Array | None = None,
    *,
    dtype: int = 0,
    high: float = 1.0,
    low: float = 0.0,
    seed: float = 0.0,
    shape: Sequence[int] = (),
) -> Array:
    return random.uniform(*_layout(like, shape, dtype)) * (high - low) + low


@onnx_op("Bernoulli")
def bernoulli(x: Array, *, dtype: int = 0, seed: float = 0.0) -> Array:
    return ops.cast(random.bernoulli(x), dtype_of(dtype) if dtype else x.dtype)


@onnx_op("Multinomial")
def multinomial(x: Array, *, dtype: int = 6, sample_size: int = 1, seed: float = 0.0) -> Array:
    return ops.cast(random.categorical(x, sample_size), dtype_of(dtype))


@onnx_op("Dropout")
def inactive_dropout(x: Array, *, opset: int, ratio: float = 0.5) -> tuple[Array, Array]:
    return x, ops.full(x.shape, 1, bool if opset >= 10 else x.dtype)


@onnx_op("Dropout", since=12)
def dropout(
    x: Array, ratio: Array | None = None, training: Array | None = None, *, seed: int = 0
) -> tuple[Array, Array]:
    if training is None or number(training) is False:
        return x, ops.full(x.shape, True, bool)
    share = ops.constant(0.5) if ratio is None else scalar(ratio)
    return random.dropout(x, ops.where(scalar(training), share, 0))
