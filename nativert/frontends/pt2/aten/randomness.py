"""Random tensors. They have torch's distributions, but not its sequence of numbers."""

from __future__ import annotations

from nativert import ops
from nativert.frontends.pt2.aten.promotion import Sizes, operand
from nativert.frontends.pt2.aten.registry import aten
from nativert.ir.dtypes import FLOAT64, INT64, DType, widened
from nativert.ir.graph import Array, Operand
from nativert.ir.sizes import Size
from nativert.ops import random


def _shape(like: Sizes | Array) -> Sizes:
    return like.shape if isinstance(like, Array) else like


@aten("rand rand_like uniform")
def uniform(size: Sizes | Array, from_: float = 0, to: float = 1, *, dtype: DType) -> Array:
    return random.uniform(_shape(size), dtype) * (to - from_) + from_


@aten("randn randn_like normal_.default normal_functional")
def randn(size: Sizes | Array, mean: float = 0, std: float = 1, *, dtype: DType) -> Array:
    return random.normal(_shape(size), dtype) * std + mean


@aten("normal")
def normal(mean: Operand, std: Operand = 1, size: Sizes = (), *, dtype: DType) -> Array:
    centre, spread = operand(mean, dtype), operand(std, dtype)
    shape = ops.broadcast_shapes(centre.shape, spread.shape, size)
    return random.normal(shape, dtype) * spread + centre


def _integers(shape: Sizes, low: Size, high: Size) -> Array:
    return ops.cast(random.bits(shape) >> 1, INT64) % (high - low) + low


@aten("randint.default randint.generator")
def randint(high: Size, size: Sizes) -> Array:
    return _integers(size, 0, high)


@aten("randint.low randint.low_generator")
def randint_from(low: Size, high: Size, size: Sizes) -> Array:
    return _integers(size, low, high)


@aten("randint_like")
def randint_like(x: Array, high: Size, low: Size = 0) -> Array:
    return _integers(x.shape, low, high)


@aten("randperm")
def randperm(n: Size) -> Array:
    return ops.argsort(random.bits([n]))


@aten("bernoulli.default")
def bernoulli(x: Array) -> Array:
    return random.bernoulli(x)


@aten("bernoulli")
def bernoulli_like(x: Array, p: Operand = 0.5) -> Array:
    return random.bernoulli(ops.full(x.shape, p, FLOAT64))


@aten("exponential")
def exponential(x: Array, lambd: float = 1) -> Array:
    return -ops.log1p(-random.uniform(x.shape, widened(x.dtype))) / lambd


@aten("multinomial")
def multinomial(x: Array, num_samples: Size, replacement: bool = False) -> Array:
    wide = ops.cast(x, FLOAT64)
    if not replacement:
        # The order in which independent exponential clocks ring is a draw without replacement.
        return ops.top_k(wide / exponential(wide), num_samples)[1]
    drawn = random.categorical(ops.reshape(ops.log(wide), [-1, x.shape[-1]]), num_samples)
    return ops.reshape(drawn, [*x.shape[:-1], num_samples])


@aten("dropout native_dropout")
def dropout(x: Array, p: float, train: bool | None) -> tuple[Array, Array]:
    if train is False or p == 0:
        return x, ops.full(x.shape, True, bool)
    return random.dropout(x, p)


@aten("feature_dropout")
def feature_dropout(x: Array, p: float, train: bool) -> Array:
    channels = ops.full([*x.shape[:2], *[1] * (x.ndim - 2)], 1, x.dtype)
    return x * dropout(channels, p, train)[0]
