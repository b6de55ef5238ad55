"""Checks a node against its operator's schema, so that translations can trust its form."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from onnx import defs

from nativert.frontends.onnx import schemas
from nativert.frontends.onnx.graphs import Node, Reference
from nativert.frontends.onnx.tensors import Tensor
from nativert_executor.errors import ModelError

_KINDS = {int: "INT", float: "FLOAT", str: "STRING", Tensor: "TENSOR"}
_CHECKED = {*_KINDS.values(), *(f"{kind}S" for kind in _KINDS.values())}


def check(node: Node, attributes: Mapping[str, Any]) -> None:
    """Raises ModelError for what is missing, surplus or of the wrong type.

    Inside a function, an attribute that is still a `Reference` waits for the call.
    """
    if (schema := schemas.find(node.domain, node.op_type, node.opset)) is None:
        return
    single = defs.OpSchema.FormalParameterOption.Single
    given = [*node.inputs, *[""] * len(schema.inputs)]
    formals: Mapping[str, Any] = schema.attributes
    missing = [
        f"input {formal.name!r}"
        for formal, name in zip(schema.inputs, given, strict=False)
        if not name and formal.option == single
    ]
    required = (name for name, formal in formals.items() if formal.required)
    missing += [f"attribute {name!r}" for name in required if name not in attributes]
    faults = [f"it lacks its {' and '.join(missing)}"] if missing else []
    for what, names, most in (
        ("inputs", node.inputs, schema.max_input),
        ("outputs", node.outputs, schema.max_output),
    ):
        if len(names) > most:
            faults.append(f"it has {len(names)} {what}, but opset {node.opset} allows {most}")
    for name, value in attributes.items():
        if name in formals and not _is_of_kind(value, kind := formals[name].type.name):
            faults.append(f"its attribute {name!r} must be of type {kind}; got {value!r:.60}")
    if faults:
        raise ModelError(f"{node.label} is invalid: {'; '.join(faults)}")


def _is_of_kind(value: Any, kind: str) -> bool:
    if isinstance(value, Reference) or kind not in _CHECKED:
        return True
    if isinstance(value, tuple):
        return kind.endswith("S") and {*map(_KINDS.get, {*map(type, value)})} <= {kind[:-1]}
    return _KINDS.get(type(value)) == kind
