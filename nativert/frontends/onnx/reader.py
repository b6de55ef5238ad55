"""Reads an ONNX file into a Source, and refuses at once what could never run."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from nativert.frontends.onnx import operators, wire  # noqa: F401
from nativert.frontends.onnx.files import Storage
from nativert.frontends.onnx.graphs import Parser, opsets_of
from nativert.frontends.onnx.interpreter import Context, Scope
from nativert.frontends.onnx.tensors import dtype_of
from nativert.frontends.source import Source, TensorInfo


def read(source, *, host_ops=True):
    storage = Storage(source)
    model = wire.parse(storage.model)
    parser = Parser(storage, opsets_of(model.opset_import), {})
    graph = parser.graph(model.graph)
    context = Context(parser, {}, host_ops)

    def info(name):
        t = graph.types[name].tensor_type
        shape = tuple(d.dim_value if d.dim_value > 0 else d.dim_param or None for d in t.shape.dim)
        return TensorInfo(name, dtype_of(t.elem_type or 8), shape, name in graph.initializers)

    return Source(
        tuple(map(info, graph.inputs)),
        tuple(map(info, graph.outputs)),
        lambda feeds, names: Scope(context).run(graph, feeds, names),
        weights=parser.weights,
    )
