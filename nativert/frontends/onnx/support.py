"""Finds, before anything is compiled, all the nodes of a model that could not run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from enum import Enum

from onnx import defs

from nativert import limits
from nativert.frontends.onnx import hosting, registry, schemas, validity
from nativert.frontends.onnx.graphs import Graph, Node
from nativert.frontends.onnx.interpreter import Context
from nativert_executor.errors import ModelError, UnsupportedError

OLDEST_OPSET = 7


class Route(Enum):
    """How an operator is run."""

    NATIVE = "Native"
    EXPANDED = "Native, from onnx's function body"
    HOST = "Host step"
    MISSING = "Missing"


def route(domain: str, op_type: str, opset: int) -> Route:
    """The first way that is tried for an operator."""
    if (operator := registry.find(domain, op_type, opset)) is not None:
        return Route.NATIVE if operator.native else Route.HOST
    if schemas.has_body(schemas.find(domain, op_type, opset)):
        return Route.EXPANDED
    return Route.HOST if hosting.has_reference(domain, op_type, opset) else Route.MISSING


def check(graph: Graph, context: Context, *, host_ops: bool) -> None:
    """Raises ModelError for an invalid graph, or one UnsupportedError for all that is missing."""
    problems: dict[tuple[str, str], list[Node]] = {}
    verdicts: dict[tuple[str, str, int], str | None] = {}
    for node in _operators(graph, context, (), {}):
        validity.check(node, node.attributes)
        key = node.domain, node.op_type, node.opset
        if key not in verdicts:
            verdicts[key] = _problem(node, host_ops)
        if (problem := verdicts[key]) is not None:
            name = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
            problems.setdefault((name, problem), []).append(node)
    if problems:
        reasons = {
            f"{name} ({len(nodes)}×, first {nodes[0].label})": problem
            for (name, problem), nodes in sorted(problems.items())
        }
        raise refusal("the model has operators that nativert cannot run", reasons)


def refusal(summary: str, reasons: Mapping[str, str]) -> UnsupportedError:
    """One error that lists every cause."""
    return UnsupportedError(
        "\n  ".join([f"{summary}:", *(f"{k}: {v}" for k, v in reasons.items())])
    )


def _operators(
    graph: Graph, context: Context, callers: tuple[Graph, ...], seen: dict[Graph, int]
) -> Iterator[Node]:
    """The nodes that an output needs, with each local function replaced by its own.

    A function's nodes are given once. ``seen`` notes how many each call of it stands for.
    """
    if graph in callers:
        raise ModelError("one of the model's functions calls itself")
    if graph in seen:
        return
    limits.within(len(callers), limits.MOST_NESTING, "the depth of functions in functions")
    seen[graph] = 0
    if graph.captured:
        raise ModelError(f"the graph uses {graph.captured[0]!r}, which no node or input provides")
    for node in graph.walk():
        if (function := context.function_for(node)) is None:
            yield node
        else:
            yield from _operators(function.graph, context, (*callers, graph), seen)
        seen[graph] += 1 + (0 if function is None else seen[function.graph])
        limits.within(seen[graph], limits.MOST_NODES, "the model's nodes, with functions expanded")


def _problem(node: Node, host_ops: bool) -> str | None:
    schema = schemas.find(node.domain, node.op_type, node.opset)
    if not node.domain and node.opset > (newest := defs.onnx_opset_version()):
        return f"opset {node.opset} is newer than {newest}, the last that onnx knows; upgrade onnx"
    if schema is not None and not node.domain and node.opset < OLDEST_OPSET:
        later = schemas.find("", node.op_type, OLDEST_OPSET)
        if later is None or later.since_version != schema.since_version:
            return f"opset {node.opset} is too old; update the model with onnx.version_converter"
    match route(node.domain, node.op_type, node.opset):
        case Route.MISSING:
            return "there is no implementation of it"
        case Route.HOST if not host_ops:
            return "it runs only as a host step, which host_ops=False refuses"
    return None
