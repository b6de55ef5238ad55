"""A model's inputs, outputs and metadata, in onnxruntime's words."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import onnx

from nativert.frontends.onnx.schemas import element_of


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. ``type`` is written as in ``tensor(float)``."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What the file says about itself."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def metadata_of(model: onnx.ModelProto) -> ModelMetadata:
    """A model without a version has the greatest int64, as in onnxruntime."""
    return ModelMetadata(
        model.producer_name,
        model.graph.name,
        model.graph.doc_string,
        model.domain,
        model.doc_string,
        model.model_version if model.HasField("model_version") else 2**63 - 1,
        {entry.key: entry.value for entry in model.metadata_props},
    )


def argument_of(value: onnx.ValueInfoProto, fixed_lengths: Mapping[str, int]) -> NodeArg:
    """The value as it is declared, with some named axes given lengths."""

    def axis(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
        if dim.HasField("dim_value"):
            return dim.dim_value if dim.dim_value >= 0 else None
        return fixed_lengths.get(dim.dim_param, dim.dim_param or None)

    shape = [axis(dim) for dim in value.type.tensor_type.shape.dim]
    return NodeArg(value.name, _type_name(value.type), shape)


def element_name(code: int) -> str:
    """Such as ``float`` or ``int64``."""
    return onnx.TensorProto.DataType.Name(code).lower()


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
