"""The ai.onnx.ml operators that classifiers end in, and that onnx's reference lacks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from nativert.frontends.onnx import hosting, schemas
from nativert.frontends.onnx.registry import onnx_op
from nativert.frontends.onnx.values import Value

_REASON = "it works on strings or maps"


@onnx_op("ZipMap", domain="ai.onnx.ml", any_value=True, native=False)
def zip_map(
    scores: Value,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
) -> list[Value]:
    labels = classlabels_strings or classlabels_int64s

    def zipped(rows: Any) -> list[Any]:
        return [[dict(zip(labels, row, strict=True)) for row in np.atleast_2d(rows).tolist()]]

    key = TensorProto.STRING if classlabels_strings else TensorProto.INT64
    entry = helper.make_map_type_proto(key, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    return hosting.call(zipped, [scores], [helper.make_sequence_type_proto(entry)], _REASON)


@onnx_op("CategoryMapper", domain="ai.onnx.ml", any_value=True, native=False)
def category_mapper(
    x: Value,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> list[Value]:
    type_ = schemas.loosened(schemas.type_of(x))
    encodes = type_.tensor_type.elem_type == TensorProto.STRING
    type_.tensor_type.elem_type = TensorProto.INT64 if encodes else TensorProto.STRING
    pairs = list(zip(cats_strings, cats_int64s, strict=True))
    table: dict[Any, Any] = dict(pairs) if encodes else {code: text for text, code in pairs}
    default = default_int64 if encodes else default_string
    look_up = np.vectorize(lambda key: table.get(key, default), [np.int64 if encodes else object])
    return hosting.call(lambda keys: [look_up(keys)], [x], [type_], _REASON)
