"""The ai.onnx.ml operators that prepare numeric features. On strings they are host steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nativert import ops
from nativert.frontends.onnx.operators.predictors import as_rows, expect, ml_op
from nativert.frontends.onnx.registry import Declined
from nativert.frontends.onnx.values import one_of
from nativert.ir import sizes
from nativert.ir.dtypes import Data, DType, is_float
from nativert.ir.graph import Array
from nativert.ir.tracing import describe, located
from nativert.ops.sets import searchsorted

_MOST_COLUMNS = 1 << 24


def _per_feature(name: str, values: Sequence[float], x: Array, dtype: DType) -> Array:
    """One value for all features, or one for each."""
    expect(values, f"it lacks its {name}")
    if len(values) == 1:
        return ops.constant(values[0], dtype)
    message = f"its {name} has {len(values)} values; got features of shape {describe(x.shape)}"
    ops.same_size(x.shape[-1] if x.ndim else 1, len(values), message)
    return ops.constant(values, dtype)


@ml_op("Scaler")
def scaler(x: Array, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Array:
    x = x if x.dtype == np.float64 else ops.cast(x, np.float32)
    centred = x - _per_feature("offset", offset, x, x.dtype)
    return ops.cast(centred * _per_feature("scale", scale, x, x.dtype), np.float32)


@ml_op("Normalizer")
def normalizer(x: Array, *, norm: str = "MAX") -> Array:
    x = ops.cast(x, np.float32)
    match one_of("norm", norm, "MAX", "L1", "L2"):
        case "MAX":  # of the values and not of their sizes, as the specification says
            length = ops.max(x, -1, keepdims=True)
        case "L1":
            length = ops.sum(ops.absolute(x), -1, keepdims=True)
        case _:
            length = ops.sqrt(ops.sum(x * x, -1, keepdims=True))
    return x / ops.where(ops.equal(length, 0), 1, length)


@ml_op("Imputer")
def imputer(
    x: Array,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Array:
    if is_float(x.dtype):
        values = _per_feature("imputed_value_floats", imputed_value_floats, x, x.dtype)
        is_missing = _matches(x, ops.constant(replaced_value_float, x.dtype))
    else:
        values = _per_feature("imputed_value_int64s", imputed_value_int64s, x, x.dtype)
        is_missing = ops.equal(ops.cast(x, np.int64), replaced_value_int64)
    return ops.where(is_missing, values, x)


def _matches(a: Array, b: Array) -> Array:
    return ops.equal(a, b) | (ops.is_nan(a) & ops.is_nan(b))


@ml_op("Binarizer")
def binarizer(x: Array, *, threshold: float = 0.0) -> Array:
    return ops.cast((x if is_float(x.dtype) else ops.cast(x, np.float64)) > threshold, x.dtype)


@ml_op("ArrayFeatureExtractor")
def array_feature_extractor(x: Array, indices: Array) -> Array:
    return ops.take(ops.unsqueeze(x, 0) if x.ndim == 1 else x, ops.flatten(indices), -1)


@ml_op("FeatureVectorizer")
def feature_vectorizer(*inputs: Array, inputdimensions: Sequence[int] = ()) -> Array:
    widths = inputdimensions
    fits = len(widths) == len(inputs) and min(widths) >= 0 and sum(widths) <= _MOST_COLUMNS
    expect(fits, f"its inputdimensions {widths!r:.60} are no widths for {len(inputs)} inputs")
    parts = []
    for x, width in zip(inputs, widths, strict=True):
        rows = as_rows(ops.flatten(x, 1) if x.ndim > 2 else x)
        padded = ops.pad(rows, [(0, 0), (0, sizes.maximum(width - rows.shape[1], 0))])
        parts.append(ops.narrow(padded, 1, 0, width))
    return ops.concat(parts, 1)


@ml_op("OneHotEncoder")
def one_hot_encoder(x: Array, *, cats_int64s: Sequence[int] = (), zeros: int = 1) -> Array:
    expect(cats_int64s, "its input is numbers, so it needs cats_int64s")
    hot = ops.equal(ops.unsqueeze(ops.cast(x, np.int64), -1), ops.constant(cats_int64s, np.int64))
    hot &= ~ops.unsqueeze(ops.is_nan(x), -1)
    if not zeros:
        ops.check(ops.all(ops.any(hot, -1)), located("a value is none of its categories"))
    return ops.cast(hot, np.float32)


def _numbers(attributes: Mapping[str, Any], side: str) -> Data:
    """LabelEncoder's keys or values, from whichever attribute has them."""
    if isinstance(tensor := attributes.get(f"{side}_tensor"), Array):
        return ops.concrete(tensor).ravel()
    if tensor is not None or attributes.get(f"{side}_strings"):
        raise Declined("it works on strings")
    if floats := attributes.get(f"{side}_floats"):
        return np.array(floats, np.float32)
    return np.array(attributes.get(f"{side}_int64s", ()), np.int64)


@ml_op("LabelEncoder", since=2)
def label_encoder(x: Array, **attributes: Any) -> Array:
    keys, values = _numbers(attributes, "keys"), _numbers(attributes, "values")
    expect(len(keys) == len(values) > 0, f"it has {len(keys)} keys and {len(values)} values")
    expect(keys.dtype == x.dtype, f"its keys are {keys.dtype}, but its input is {x.dtype}")
    name, usual = ("default_float", -0.0) if is_float(values.dtype) else ("default_int64", -1)
    default = attributes.get("default_tensor", ops.constant(attributes.get(name, usual)))
    keys, firsts = np.unique(keys, return_index=True)
    table = ops.constant(keys)
    place = ops.minimum(searchsorted(table, x), len(keys) - 1)
    return ops.where(
        _matches(ops.gather(table, [place]), x),
        ops.gather(ops.constant(values[firsts]), [place]),
        ops.cast(ops.reshape(default, ()), values.dtype),
    )
