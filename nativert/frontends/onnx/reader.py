"""Reads an ONNX file into a Source, and refuses at once what could never run."""

from __future__ import annotations

import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
import onnx

from nativert.frontends.files import Storage
from nativert.frontends.onnx import hosting, operators, schemas, support, wire  # noqa: F401
from nativert.frontends.onnx.graphs import Graph, Parser, domain_of, opsets_of
from nativert.frontends.onnx.header import header_of
from nativert.frontends.onnx.interpreter import Context, Scope
from nativert.frontends.onnx.tensors import dtype_of
from nativert.frontends.source import Source, TensorInfo
from nativert.ir import tracing
from nativert.ir.graph import Array, Block, Weight
from nativert_executor.errors import InputError, ModelError

_NOT_NAMES = ("", "?", "-1", "0", "*", "None")
"""What exporters write for an axis that is free, without meaning that such axes are equal."""


def read(source: Storage | str | os.PathLike[str] | bytes, *, host_ops: bool = True) -> Source:
    """Checks a model, given by path or as bytes. Weights are fetched when they are asked for."""
    storage = Storage.of(source)
    model = wire.parse(storage.model)
    weights: dict[str, Weight] = {}
    parser = Parser(storage, opsets_of(model.opset_import), weights)
    graph = parser.graph(model.graph)
    functions = {
        (domain_of(proto.domain), proto.name, proto.overload): parser.function(proto)
        for proto in model.functions
    }
    context = Context(parser, functions)
    support.check(graph, context, host_ops=host_ops)
    # Before IR version 4 every initializer had to be listed as an input, to be fed or not.
    fixed = graph.initializers if 0 < model.ir_version < 4 else {}
    inputs = tuple(_declared(graph, name) for name in graph.inputs if name not in fixed)
    return Source(
        inputs,
        tuple(_declared(graph, name) for name in graph.outputs),
        _Function(graph, context, host_ops),
        {entry.key: entry.value for entry in model.metadata_props},
        weights,
        seed=_seed([graph, *(function.graph for function in functions.values())]),
        header=header_of(model, {info.name for info in inputs}),
    )


def _seed(graphs: Sequence[Graph]) -> int | None:
    """One seed for the model, made from those of its random nodes if they have any."""
    seeds = [
        node.attributes["seed"]
        for graph in graphs
        for node in graph.walk()
        # Without a third input, Dropout draws nothing.
        if "seed" in node.attributes and (node.op_type != "Dropout" or len(node.inputs) > 2)
    ]
    numbers = [seed for seed in seeds if isinstance(seed, int | float)]
    return zlib.crc32(repr(numbers).encode()) if seeds else None


def _declared(graph: Graph, name: str) -> TensorInfo:
    type_, has_default = graph.types[name], name in graph.initializers
    tensor, kind = type_.tensor_type, type_.WhichOneof("value")
    if name in graph.inputs and kind in (None, "tensor_type") and not tensor.elem_type:
        raise ModelError(f"input {name!r} does not declare its type")
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else np.dtype(object)
    shape = tuple(map(_axis, tensor.shape.dim)) if tensor.HasField("shape") else None
    is_optional = name in graph.inputs and (has_default or kind == "optional_type")
    return TensorInfo(name, dtype, shape, is_optional)


def _axis(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.dim_value > 0:
        return dim.dim_value
    return None if dim.dim_param in _NOT_NAMES else dim.dim_param


@dataclass(frozen=True)
class _Function:
    graph: Graph
    context: Context
    host_ops: bool

    def __call__(self, feeds: Mapping[str, Array], names: Sequence[str]) -> list[Array]:
        graph, block = self.graph, tracing.current().blocks[-1]
        for name in names:
            if name not in graph.defined:
                near = "".join(f"; is it {n!r}?" for n in get_close_matches(name, graph.defined, 1))
                raise InputError(f"the model has no tensor named {name!r}{near}")
        given = dict.fromkeys(name for name in graph.inputs if name not in graph.initializers)
        for name, x in feeds.items():
            given[name] = hosting.unboxed(x, schemas.loosened(graph.types[name]))
        first, results = len(block.nodes), []
        for name, value in zip(names, Scope(self.context).run(graph, given, names), strict=True):
            with tracing.origin(f"output {name!r}"):
                results.append(hosting.boxed(value))
        if not self.host_ops:
            _refuse_host_steps(Block(nodes=block.nodes[first:]))
        return results


def _refuse_host_steps(block: Block) -> None:
    steps = (node for node in block.walk() if node.primitive == "host")
    reasons = {
        node.origin: getattr(node.attributes["function"], "reason", "it runs in Python")
        for node in steps
    }
    if reasons:
        raise support.refusal("the model needs host steps, which host_ops=False refuses", reasons)
