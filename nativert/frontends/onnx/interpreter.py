"""Traces an ONNX graph: each node by its operator, else its function body, else a host step."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nativert import limits, ops
from nativert.frontends.nodes import translating
from nativert.frontends.onnx import hosting, registry, schemas, validity
from nativert.frontends.onnx.graphs import Function, Graph, Node, Parser, Reference
from nativert.frontends.onnx.registry import Declined, Operator
from nativert.frontends.onnx.tensors import Tensor
from nativert.frontends.onnx.values import Value, known
from nativert.ir import tracing
from nativert.ir.graph import Array, Weight
from nativert_executor.errors import ModelError, UnsupportedError


@dataclass(frozen=True)
class Context:
    """What all the nodes of one model share. Functions go by domain, name and overload."""

    parser: Parser
    functions: Mapping[tuple[str, str, str], Function]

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
            with translating(self.caller or node.label):
                results = inner._evaluate(node)
                if len(results) < len(node.outputs):
                    message = f"it names {len(node.outputs)} outputs, but gives {len(results)}"
                    raise ModelError(tracing.located(message))
                for name, value in zip(node.outputs, results, strict=False):
                    inner.values[name] = hosting.as_tensor(value, graph.types.get(name))
        return [inner.get(name) for name in names]

    def _evaluate(self, node: Node) -> Sequence[Value]:
        inputs = [self.get(name) for name in node.inputs]
        attributes = {
            name: self.attributes.get(value.name) if isinstance(value, Reference) else value
            for name, value in node.attributes.items()
        }
        attributes = {name: value for name, value in attributes.items() if value is not None}
        if (function := self.context.function_for(node)) is not None:
            return self._call(function, node, inputs, attributes, self.caller)
        if any(isinstance(value, Reference) for value in node.attributes.values()):
            validity.check(node, attributes)
        reason = "it has no translation"
        if (operator := registry.find(node.domain, node.op_type, node.opset)) is not None:
            try:
                return self._translate(operator, node, inputs, attributes)
            except Declined as declined:
                reason = str(declined)
            except UnsupportedError as error:
                if node.graphs or isinstance(error, limits.PastLimit):
                    raise
                reason = str(error).removeprefix(tracing.located(""))
        if (function := schemas.body(node, inputs, attributes, self.context.parser)) is not None:
            return self._call(function, node, inputs, attributes, tracing.current().origin)
        # For three classes or more, onnx.reference gets an SVM's probabilities wrong.
        is_trusted = node.op_type != "SVMClassifier" or len(attributes.get("prob_a") or ()) < 2
        if not (is_trusted and hosting.has_reference(node.domain, node.op_type, node.opset)):
            raise UnsupportedError(tracing.located(reason))
        return hosting.reference_step(node, inputs, attributes, reason)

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
        pairs = zip(graph.outputs, node.outputs, strict=False)
        wanted = [inner if outer else "" for inner, outer in pairs]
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
            is_open = p.kind is p.POSITIONAL_OR_KEYWORD and p.name not in keywords
            if is_open and p.default is p.empty and "None" in str(p.annotation):
                inputs = [*inputs, None]
        try:
            operator.signature.bind(*inputs, **keywords)
        except TypeError as error:
            raise ModelError(tracing.located(f"the node is invalid: {error}")) from None
        result = operator.function(*inputs, **keywords)
        results = result if isinstance(result, tuple | list) else [result]
        if len(results) < len(node.outputs) and not node.graphs:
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
        return self.scope.run(
            self.graph, dict(zip(names, inputs, strict=False)), self.graph.outputs
        )


def _loaded(tensor: Tensor) -> Value:
    content = tensor.content
    return ops.weight(content) if isinstance(content, Weight) else known(content)
