"""The graphs of ``model.json`` as records. The format is ``torch/_export/serde/schema.py``."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from nativert.frontends.pt2.expressions import Expression
from nativert.ir.dtypes import DType
from nativert_executor.errors import UnsupportedError

Json: TypeAlias = Any

_DTYPES = {
    **dict(enumerate(["uint8", "int8", "int16", "int32", "int64"], 1)),
    6: "float16",
    7: "float32",
    8: "float64",
    10: "complex64",
    12: "bool",
    28: "uint16",
    34: "uint32",
    35: "uint64",
}
_ML_DTYPES = {
    13: "bfloat16",
    29: "float8_e4m3fn",
    30: "float8_e5m2",
    31: "float8_e4m3fnuz",
    32: "float8_e5m2fnuz",
    33: "float8_e8m0fnu",
}
_STRIDED = 7


@dataclass(frozen=True)
class Name:
    """A reference to a tensor or a symbolic number of the enclosing graph."""

    text: str


@dataclass(frozen=True)
class TensorMeta:
    """What torch recorded of a tensor."""

    dtype: DType
    sizes: tuple[Expression, ...]
    strides: tuple[Expression, ...]
    offset: Expression


@dataclass(frozen=True)
class Node:
    """One call. ``arguments`` are in order, by their names in the operator's schema."""

    label: str
    target: str
    arguments: tuple[tuple[str, Any], ...]
    outputs: tuple[Any, ...]

    @property
    def operands(self) -> list[Any]:
        return [value for _, value in self.arguments]


@dataclass(frozen=True, eq=False)
class Graph:
    """The program, or a block of it. A block sees nothing but its inputs."""

    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]
    nodes: tuple[Node, ...]
    tensors: Mapping[str, TensorMeta]
    numbers: Mapping[str, Expression]


def names_in(value: Any) -> Iterator[str]:
    """The references in an argument, however it is nested."""
    if isinstance(value, Name):
        yield value.text
    elif isinstance(value, list | tuple):
        for item in value:
            yield from names_in(item)


def variant(union: Json) -> tuple[str, Json]:
    """The tag of a union, and its content."""
    ((tag, content),) = union.items()
    return tag, content


def parse_dtype(code: int) -> DType:
    if code in _ML_DTYPES:
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, _ML_DTYPES[code])
        return np.dtype(scalar)
    if code not in _DTYPES:
        name = {9: "complex32", 11: "complex128"}.get(code, f"torch's scalar type {code}")
        raise UnsupportedError(f"the model has tensors of {name}, which nativert cannot hold")
    return np.dtype(_DTYPES[code])


def _expression(number: Json) -> Expression:
    tag, content = variant(number)
    if tag != "as_expr":
        return Expression(str(content), content)
    return Expression(content["expr_str"], content["hint"] and variant(content["hint"])[1])


def parse_tensor(meta: Json) -> TensorMeta:
    if meta["layout"] != _STRIDED:
        raise UnsupportedError("the model has sparse or MKL-DNN tensors; call to_dense() on them")
    sizes, strides = (tuple(map(_expression, meta[key])) for key in ("sizes", "strides"))
    offset = _expression(meta["storage_offset"])
    return TensorMeta(parse_dtype(meta["dtype"]), sizes, strides, offset)


def parse_argument(argument: Json) -> Any:
    """A Python constant, a `Name`, a `Graph`, or a list of those."""
    tag, content = variant(argument)
    match tag.removeprefix("as_"):
        case "none":
            return None
        case "name":
            return Name(content)
        case "tensor" | "custom_obj":
            return Name(content["name"])
        case "tensors":
            return [Name(item["name"]) for item in content]
        case "nested_tensors":
            return [[Name(item["name"]) for item in row] for row in content]
        case "float":
            return float(content)  # infinity and NaN are strings
        case "floats":
            return [float(item) for item in content]
        case "complex":
            return complex(float(content["real"]), float(content["imag"]))
        case "sym_int" | "sym_bool" | "sym_float" | "optional_tensor":
            return parse_argument(content)
        case "sym_ints" | "sym_bools" | "sym_floats" | "optional_tensors":
            return [parse_argument(item) for item in content]
        case "scalar_type":
            return parse_dtype(content)
        case "graph":
            return parse_graph(content["graph"])
    return content


def _node(node: Json) -> Node:
    target = node["target"].removeprefix("torch.ops.")
    outputs = tuple(map(parse_argument, node["outputs"]))
    name = node.get("name") or next(names_in(outputs), "")
    # The stack's entries are "key,path,class", the innermost module last.
    module = node["metadata"].get("nn_module_stack", "").rpartition(";")[2].split(",")[1:2]
    place = f" in {module[0]}" if module and module[0] else ""
    arguments = tuple((item["name"], parse_argument(item["arg"])) for item in node["inputs"])
    return Node(f"{name} ({target.removesuffix('.default')}{place})", target, arguments, outputs)


def parse_graph(graph: Json) -> Graph:
    return Graph(
        inputs=tuple(map(parse_argument, graph["inputs"])),
        outputs=tuple(map(parse_argument, graph["outputs"])),
        nodes=tuple(map(_node, graph["nodes"])),
        tensors={name: parse_tensor(meta) for name, meta in graph["tensor_values"].items()},
        numbers={name: _expression(value) for name, value in graph["sym_int_values"].items()},
    )
