"""What onnx's own definitions say about a node: its function body, and its result types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import onnx
from onnx import defs, helper, numpy_helper

from nativert.frontends.onnx.graphs import Function, Graph, Node, Parser
from nativert.frontends.onnx.tensors import Tensor
from nativert.frontends.onnx.values import Items, Opaque, Stacked, Value
from nativert.ir.graph import Array, literal
from nativert.ir.sizes import Polynomial, Size
from nativert.ir.tracing import located
from nativert_executor.errors import ModelError


@cache
def find(domain: str, op_type: str, opset: int) -> defs.OpSchema | None:
    """The operator's definition in an opset, if onnx has one."""
    try:
        return defs.get_schema(op_type, min(opset, 2**31 - 1), domain)
    except defs.SchemaError:
        return None


def has_body(schema: defs.OpSchema | None) -> bool:
    """Whether onnx defines the operator in terms of others."""
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def name_of(length: Size) -> str:
    """What a symbolic length is called in a type, so that it is recognised in an inferred one."""
    return repr(length.key) if isinstance(length, Polynomial) else str(length)


def type_of(value: Value) -> onnx.TypeProto:
    """A value's ONNX type, in which a symbolic length is a name."""
    match value:
        case Array():
            shape = [n if isinstance(n, int) else name_of(n) for n in value.shape]
            code = helper.np_dtype_to_tensor_dtype(value.dtype)
            return helper.make_tensor_type_proto(code, shape)
        case Items():
            code, ranks = (
                helper.np_dtype_to_tensor_dtype(value.dtype),
                {x.ndim for x in value.arrays},
            )
            free = [None] * ranks.pop() if len(ranks) == 1 else None
            return helper.make_sequence_type_proto(helper.make_tensor_type_proto(code, free))
        case Stacked(array):
            element = loosened(type_of(array))
            element.tensor_type.shape.dim.pop()
            return helper.make_sequence_type_proto(element)
        case Opaque():
            return value.type
    return onnx.TypeProto()


def standalone(node: Node, attributes: Mapping[str, Any]) -> onnx.NodeProto:
    """The node with its attributes resolved, and its inputs and outputs named by position."""
    proto = helper.make_node(
        node.op_type,
        [name and f"input{i}" for i, name in enumerate(node.inputs)],
        [f"output{i}" for i in range(len(node.outputs))],
        domain=node.domain,
    )
    for attribute in node.proto.attribute:
        if (value := attributes.get(attribute.name)) is None:
            continue
        if isinstance(value, Tensor):
            value = numpy_helper.from_array(value.read())
        elif not attribute.ref_attr_name or isinstance(value, Graph):
            proto.attribute.append(attribute)
            continue
        kind = None if isinstance(value, onnx.TensorProto) else attribute.type or None
        proto.attribute.append(helper.make_attribute(attribute.name, value, attr_type=kind))
    return proto


def body(
    node: Node, inputs: Sequence[Value], attributes: Mapping[str, Any], parser: Parser
) -> Function | None:
    """The function that onnx defines this node by, if there is one."""
    schema: Any = find(node.domain, node.op_type, node.opset)
    if not has_body(schema):
        return None
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((v for v in versions if v <= node.opset), default=min(versions))
    if schema.has_function:
        content = schema.get_function_with_opset_version(version)
    else:
        proto = standalone(node, attributes)
        proto.output[:] = [name and f"output{i}" for i, name in enumerate(node.outputs)]
        types = [type_of(x).SerializeToString() for x in inputs]
        try:
            content = schema.get_context_dependent_function_with_opset_version(
                version, proto.SerializeToString(), types
            )
        except (onnx.shape_inference.InferenceError, RuntimeError) as error:
            raise ModelError(f"{node.label} is invalid: {error}") from None
    if not content:
        return None
    parser = replace(parser, weights=None, opsets={**parser.opsets, node.domain: version})
    defaults = {
        name: parser.attribute(attribute.default_value, name)
        for name, attribute in schema.attributes.items()
        if attribute.default_value.type
    }
    return Function(parser.function(onnx.FunctionProto.FromString(content)).graph, defaults)


def result_types(
    proto: onnx.NodeProto, opset: int, inputs: Sequence[Value]
) -> list[onnx.TypeProto]:
    """As much as onnx can infer about the outputs of a `standalone` node."""
    schema = find(proto.domain, proto.op_type, opset)
    assert schema is not None
    named = {name: x for name, x in zip(proto.input, inputs, strict=True) if name}
    types = {name: type_of(x) for name, x in named.items()}
    if not all(type_.WhichOneof("value") for type_ in types.values()):
        return [onnx.TypeProto() for _ in proto.output]
    known = {name: literal(x) for name, x in named.items() if isinstance(x, Array)}
    data = {
        name: numpy_helper.from_array(value)
        for name, value in known.items()
        if value is not None and not value.dtype.hasobject
    }
    imports = [helper.make_opsetid(proto.domain, opset)]
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, None, imports)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        if not any(isinstance(x, Opaque) for x in inputs):
            raise ModelError(located(f"the node is invalid: {error}")) from error
        found = {}  # it may only need lengths that an opaque value does not have yet
    return [found.get(name, onnx.TypeProto()) for name in proto.output]


def element_of(type_: onnx.TypeProto) -> onnx.TypeProto:
    """The type of what a sequence or an optional holds."""
    return (
        type_.sequence_type if type_.HasField("sequence_type") else type_.optional_type
    ).elem_type


def loosened(type_: onnx.TypeProto) -> onnx.TypeProto:
    """The type with its rank but no lengths, which annotations often get wrong."""
    result = onnx.TypeProto()
    result.CopyFrom(type_)
    inner = result
    while inner.WhichOneof("value") in ("sequence_type", "optional_type"):
        inner = element_of(inner)
    for dim in inner.tensor_type.shape.dim:
        dim.Clear()
    return result


def either(a: onnx.TypeProto, b: onnx.TypeProto) -> onnx.TypeProto:
    """The type of a value that comes from one of two branches: the one that says more."""
    return loosened(max(a, b, key=lambda type_: type_.ByteSize()))
