"""What a file says about itself, as plain data that the cache can keep."""

from __future__ import annotations

from collections.abc import Container

import onnx

from nativert.frontends.onnx.schemas import element_of
from nativert.frontends.source import Declaration, Header


def header_of(model: onnx.ModelProto, inputs: Container[str]) -> Header:
    """``inputs`` names those of the graph's that may be fed."""
    graph = model.graph
    stored = {tensor.name for tensor in graph.initializer}

    def declared(value: onnx.ValueInfoProto) -> Declaration:
        shape = tuple(map(_axis, value.type.tensor_type.shape.dim))
        return Declaration(value.name, _type_name(value.type), shape, value.name in stored)

    return Header(
        producer_name=model.producer_name,
        graph_name=graph.name,
        graph_description=graph.doc_string,
        domain=model.domain,
        description=model.doc_string,
        version=model.model_version if model.HasField("model_version") else None,
        inputs=tuple(declared(value) for value in graph.input if value.name in inputs),
        outputs=tuple(map(declared, graph.output)),
    )


def element_name(code: int) -> str:
    """Such as ``float`` or ``int64``."""
    types = onnx.TensorProto.DataType
    return types.Name(code).lower() if code in types.values() else "undefined"


def _axis(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return dim.dim_param or None


def _type_name(type_: onnx.TypeProto) -> str:
    match type_.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_name(element_of(type_))})"
        case "optional_type":
            return f"optional({_type_name(element_of(type_))})"
        case "map_type":
            entry = type_.map_type
            return f"map({element_name(entry.key_type)},{_type_name(entry.value_type)})"
    return f"tensor({element_name(type_.tensor_type.elem_type)})"
