"""ONNX's graphs as plain Python data, checked and in an order that can run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import onnx
from onnx import AttributeProto, helper

from nativert.frontends.files import Storage
from nativert.frontends.onnx.tensors import Tensor, stored
from nativert.ir.graph import Weight
from nativert_executor.errors import ModelError


@dataclass(frozen=True)
class Reference:
    """An attribute in a function's body that takes its value from the call."""

    name: str


@dataclass(frozen=True, eq=False)
class Node:
    """One operator. An input or output that is left out has an empty name."""

    proto: onnx.NodeProto
    domain: str
    op_type: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]

    @property
    def label(self) -> str:
        """How errors and profiles refer to it."""
        return f"{self.op_type} {self.proto.name or next(filter(None, self.outputs), '')!r}"

    @property
    def graphs(self) -> list[Graph]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """Its inputs, and what its graphs take from outside."""
        captured = (name for graph in self.graphs for name in graph.captured)
        return (*filter(None, self.inputs), *captured)


@dataclass(frozen=True, eq=False)
class Graph:
    """A model's graph, a branch or a body. ``types`` holds the file's annotations."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    initializers: Mapping[str, Tensor] = field(default_factory=dict)
    types: Mapping[str, onnx.TypeProto] = field(default_factory=dict)

    @cached_property
    def defined(self) -> frozenset[str]:
        made = (name for node in self.nodes for name in node.outputs if name)
        return frozenset([*self.inputs, *self.initializers, *made])

    @cached_property
    def captured(self) -> tuple[str, ...]:
        """The names that it uses but does not define."""
        used = [*(name for node in self.nodes for name in node.reads), *self.outputs]
        return tuple(dict.fromkeys(name for name in used if name and name not in self.defined))

    def needed_for(self, names: Iterable[str]) -> list[Node]:
        """The nodes that these values depend on, in order."""
        wanted, nodes = set(names), []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.outputs):
                wanted.update(node.reads)
                nodes.append(node)
        return nodes[::-1]

    def walk(self) -> Iterator[Node]:
        """Every node that an output depends on, those of inner graphs too."""
        for node in self.needed_for(self.outputs):
            yield node
            for graph in node.graphs:
                yield from graph.walk()


@dataclass(frozen=True)
class Function:
    """An operator that is defined by a graph, with the defaults of its attributes."""

    graph: Graph
    defaults: Mapping[str, Any]


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """The version of each imported domain."""
    return {domain_of(entry.domain): entry.version for entry in imports}


def domain_of(name: str) -> str:
    """The default domain has two spellings."""
    return "" if name == "ai.onnx" else name


@dataclass(frozen=True)
class Parser:
    """Converts protos. It notes the weights that it meets, unless ``weights`` is None."""

    storage: Storage
    opsets: Mapping[str, int]
    weights: dict[str, Weight] | None

    def graph(self, proto: onnx.GraphProto) -> Graph:
        tensors = {tensor.name: self._tensor(tensor, tensor.name) for tensor in proto.initializer}
        for sparse in proto.sparse_initializer:
            tensors[sparse.values.name] = self._tensor(sparse, sparse.values.name)
        return Graph(
            tuple(value.name for value in proto.input),
            tuple(value.name for value in proto.output),
            _in_order([self._node(node) for node in proto.node]),
            tensors,
            {value.name: value.type for value in (*proto.value_info, *proto.output, *proto.input)},
        )

    def function(self, proto: onnx.FunctionProto) -> Function:
        inner = replace(self, opsets={**self.opsets, **opsets_of(proto.opset_import)})
        nodes = _in_order([inner._node(node) for node in proto.node])
        defaults = {a.name: inner.attribute(a, a.name) for a in proto.attribute_proto}
        return Function(Graph(tuple(proto.input), tuple(proto.output), nodes), defaults)

    def _node(self, proto: onnx.NodeProto) -> Node:
        domain, outputs = domain_of(proto.domain), _trimmed(proto.output)
        owner = outputs[0] if outputs else proto.name
        # Protobuf gives bytes for a string that is not UTF-8.
        words = proto.op_type, domain, *(a.name for a in proto.attribute)
        has_types = all(a.type or a.ref_attr_name for a in proto.attribute)
        if not (has_types and all(isinstance(word, str) for word in words)):
            raise ModelError(f"the node that makes {owner!r} is damaged")
        attributes = {a.name: self.attribute(a, owner) for a in proto.attribute}
        opset = self.opsets.get(domain, 1)
        return Node(proto, domain, proto.op_type, opset, _trimmed(proto.input), outputs, attributes)

    def attribute(self, proto: AttributeProto, owner: str) -> Any:
        """An attribute's value. A tensor in it is named after ``owner``."""
        if proto.ref_attr_name:
            return Reference(proto.ref_attr_name)
        return self._converted(helper.get_attribute_value(proto), owner)

    def _converted(self, value: Any, owner: str) -> Any:
        match value:
            case [int() | float(), *_]:
                return tuple(value)
            case list():
                return tuple(self._converted(item, owner) for item in value)
            case bytes():
                return value.decode(errors="surrogateescape")
            case onnx.TensorProto() | onnx.SparseTensorProto():
                return self._tensor(value, owner)
            case onnx.GraphProto():
                return self.graph(value)
        return value

    def _tensor(self, proto: onnx.TensorProto | onnx.SparseTensorProto, name: str) -> Tensor:
        tensor = stored(proto, name, self.storage)
        if not isinstance(weight := tensor.content, Weight):
            return tensor
        if self.weights is None:
            return Tensor(weight.read())
        if name in self.weights:  # sibling graphs and functions may reuse a name
            weight = replace(weight, name=f"{name}#{len(self.weights)}")
        self.weights[weight.name] = weight
        return Tensor(weight)


def _trimmed(names: Sequence[str]) -> tuple[str, ...]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return tuple(kept)


def _in_order(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """The file's order, but for nodes that an editing tool has left after their readers."""
    makers: dict[str, Node] = {}
    for node in nodes:
        for name in filter(None, node.outputs):
            if name in makers:
                raise ModelError(f"{name!r} is made by both {makers[name].label} and {node.label}")
            makers[name] = node
    done: dict[Node, None] = {}
    entered, stack = set(), list(reversed(nodes))
    while stack:
        node = stack[-1]
        missing = [makers[n] for n in node.reads if n in makers and makers[n] not in done]
        if not missing:
            done[stack.pop()] = None
        elif node in entered:
            raise ModelError(f"the graph has a cycle through {node.label}")
        else:
            entered.add(node)
            stack += missing
    return tuple(done)
