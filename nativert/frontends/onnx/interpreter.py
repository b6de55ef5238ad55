"""Traces an ONNX graph: each node by its operator, else its function body, else a host step."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx import helper

from nativert import ops
from nativert.frontends.onnx import hosting, registry, schemas
from nativert.frontends.onnx.graphs import Function, Graph, Node, Parser, Reference
from nativert.frontends.onnx.registry import Declined, Operator
from nativert.frontends.onnx.tensors import Tensor
from nativert.frontends.onnx.values import Opaque, Value
from nativert.ir import tracing
from nativert.ir.graph import Array, Weight
from nativert_executor.errors import ModelError, UnsupportedError


@dataclass(frozen=True)
class Context:
    """What all the nodes of one model share. Functions go by domain, name and overload."""

    parser: Parser
    functions: Mapping[tuple[str, str, str], Function]
    host_ops: bool

    def function_for(self, node: Node) -> Function | None:
        return self.functions.get((node.domain, node.op_type, node.proto.overload))


@dataclass(frozen=True)
class Scope:
    """The values that a node can see and, inside a function, the attributes of the call."""

    context: Context
    values: MutableMapping[str, Value | Tensor] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    caller: str = ""

    def get(self, name: str) -> Value:
        value = self.values[name] if name else None
        return _loaded(value) if isinstance(value, Tensor) else value

    def run(self, graph: Graph, inputs: Mapping[str, Value], names: Sequence[str]) -> list[Value]:
        """Builds the named values of a graph that is nested in this scope."""
        inner = replace(self, values=ChainMap({**graph.initializers, **inputs}, self.values))
        for node in graph.needed_for(names):
            with tracing.origin(self.caller or node.label):
                results = inner._evaluate(node, graph)
            inner.values.update(zip(node.outputs, results, strict=False))
        return [inner.get(name) for name in names]

    def _evaluate(self, node: Node, graph: Graph) -> Sequence[Value]:
        inputs = [self.get(name) for name in node.inputs]
        attributes = {
            name: self.attributes.get(value.name) if isinstance(value, Reference) else value
            for name, value in node.attributes.items()
        }
        attributes = {name: value for name, value in attributes.items() if value is not None}
        if (function := self.context.function_for(node)) is not None:
            return self._call(function, node, inputs, attributes, self.caller)
        reason = "it has no translation"
        if (operator := registry.find(node.domain, node.op_type, node.opset)) is not None:
            try:
                return self._translate(operator, node, inputs, attributes)
            except Declined as declined:
                reason = str(declined)
        if (function := schemas.body(node, inputs, attributes, self.context.parser)) is not None:
            return self._call(function, node, inputs, attributes, tracing.current().origin)
        self.context_allows_host(reason)
        return hosting.host_step(node, inputs, attributes, graph.types, reason)

    def context_allows_host(self, reason: str) -> None:
        if not self.context.host_ops:
            raise UnsupportedError(
                tracing.located(f"{reason}, so it needs a host step, which host_ops=False refuses")
            )

    def _call(
        self,
        function: Function,
        node: Node,
        inputs: Sequence[Value],
        attributes: Mapping[str, Any],
        caller: str,
    ) -> list[Value]:
        graph = function.graph
        given = dict.fromkeys(graph.inputs) | dict(zip(graph.inputs, inputs, strict=False))
        wanted = [inner * bool(outer) for inner, outer in zip(graph.outputs, node.outputs, strict=False)]
        bound = {k: Body(v, self) if isinstance(v, Graph) else v for k, v in attributes.items()}
        scope = Scope(self.context, {}, {**function.defaults, **bound}, caller)
        return scope.run(graph, given, wanted)

    def _translate(
        self, operator: Operator, node: Node, inputs: list[Value], attributes: Mapping[str, Any]
    ) -> Sequence[Value]:
        if not operator.any_value and not all(x is None or isinstance(x, Array) for x in inputs):
            raise Declined("an input is not a numeric tensor")
        parameters = operator.signature.parameters
        keywords = {name: self._argument(value) for name, value in attributes.items()}
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        if not takes_any and (unknown := keywords.keys() - parameters.keys()):
            raise Declined(f"the attribute {min(unknown)!r} is not translated")
        extras = {"output_count": len(node.outputs), "op_type": node.op_type, "opset": node.opset}
        keywords |= {name: value for name, value in extras.items() if name in parameters}
        for p in list(parameters.values())[len(inputs) :]:
            if p.kind is p.POSITIONAL_OR_KEYWORD and "None" in str(p.annotation):
                if p.default is p.empty and p.name not in keywords:
                    inputs = [*inputs, None]
        try:
            operator.signature.bind(*inputs, **keywords)
        except TypeError as error:
            raise ModelError(tracing.located(f"the node is invalid: {error}")) from None
        result = operator.function(*inputs, **keywords)
        results = result if isinstance(result, tuple | list) else [result]
        if len(results) < len(node.outputs):
            raise Declined(f"only {len(results)} of its outputs are translated")
        return results

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return _loaded(value)
        return Body(value, self) if isinstance(value, Graph) else value


@dataclass(frozen=True)
class Body:
    """A graph attribute, with the scope around it. Calling it traces the graph."""

    graph: Graph
    scope: Scope

    def __call__(self, *inputs: Value) -> list[Value]:
        names = self.graph.inputs
        if len(inputs) > len(names) or set(names[len(inputs) :]) - set(self.graph.initializers):
            message = f"its graph takes {len(names)} inputs, but is given {len(inputs)}"
            raise ModelError(tracing.located(message))
        return self.scope.run(self.graph, dict(zip(names, inputs, strict=False)), self.graph.outputs)


def _loaded(tensor: Tensor) -> Value:
    content = tensor.content
    if isinstance(content, Weight):
        return ops.weight(content)
    if content.dtype.hasobject:
        return Opaque(content, helper.make_tensor_type_proto(onnx.TensorProto.STRING, content.shape))
    return ops.constant(content)
