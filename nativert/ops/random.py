"""Random arrays. Each element is a hash of its position and a key, so threads need no state."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nativert import ops
from nativert.ir import sizes
from nativert.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType, widened
from nativert.ir.graph import Array, Operand
from nativert.ir.sizes import Size


def _word(value: int) -> Array:
    return ops.constant(np.uint64(value))


def _mix(x: Array) -> Array:
    """The output function of SplitMix64."""
    x = (x ^ (x >> 30)) * _word(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * _word(0x94D049BB133111EB)
    return x ^ (x >> 31)


def bits(shape: Sequence[Size]) -> Array:
    """uint64 values that are new in each run."""
    counters = ops.cast(ops.reshape(ops.iota(sizes.product(shape)), shape), np.uint64)
    return _mix(_mix(ops.draw()) + counters * _word(0x9E3779B97F4A7C15))


def _fraction(words: Array, dtype: DType) -> Array:
    """The top bits as a number in [0, 1): no more than the type holds, so it cannot round to 1."""
    digits = 8 if dtype.name == "bfloat16" else np.finfo(dtype).nmant + 1
    whole = ops.cast(words >> (64 - digits), INT64 if digits > 31 else INT32)
    return ops.cast(ops.cast(whole, widened(dtype)) * 2.0**-digits, dtype)


def uniform(shape: Sequence[Size], dtype: DType = FLOAT32) -> Array:
    """Floats from 0 up to, and without, 1."""
    return _fraction(bits(shape), dtype)


def normal(shape: Sequence[Size], dtype: DType = FLOAT32) -> Array:
    """Floats of mean 0 and variance 1, by the Box-Muller transform."""
    words, wide = bits(shape), widened(dtype)
    others = bits(shape) if wide == FLOAT64 else words << 32
    radius = ops.sqrt(-2 * ops.log(1 - _fraction(words, wide)))
    return ops.cast(radius * ops.cos(_fraction(others, wide) * math.tau), dtype)


def bernoulli(probability: Array) -> Array:
    """Bools that are true with the given probabilities."""
    wide = ops.cast(probability, widened(probability.dtype))
    return uniform(wide.shape, wide.dtype) < wide


def dropout(x: Array, ratio: Operand) -> tuple[Array, Array]:
    """Zeroes a share of the elements and scales up the rest. Also gives the mask of those kept."""
    wide = ops.cast(x, widened(x.dtype))
    ratio = ops.cast(ops.as_array(ratio, wide.dtype), wide.dtype)
    kept = uniform(x.shape, wide.dtype) >= ratio
    return ops.cast(ops.where(kept, wide / (1 - ratio), 0), x.dtype), kept


def categorical(logits: Array, count: Size) -> Array:
    """``count`` int64 classes for each row of unnormalised log-probabilities, with replacement."""
    wide = ops.cast(logits, FLOAT64)
    totals = ops.scan("add", ops.exp(wide - ops.max(wide, -1, keepdims=True)), -1)
    thresholds = uniform((*logits.shape[:-1], count), FLOAT64) * ops.slice_axis(
        totals, -1, -1, None
    )
    passed = ops.unsqueeze(totals, -2) <= ops.unsqueeze(thresholds, -1)
    return ops.sum(ops.cast(passed, INT64), -1)
