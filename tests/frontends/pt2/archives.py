"""Builds tiny ``.pt2`` archives without torch, laid out as torch 2.13 saves them."""

import io
import json
import zipfile
from dataclasses import dataclass, field

import numpy as np

CODES = {"int64": 5, "float32": 7, "complex128": 11, "bool": 12}
LEAF = {"type": None, "context": None, "children_spec": []}


def symbol(name):
    return f"Symbol('{name}', positive=True, integer=True)"


def size(value):
    if isinstance(value, int):
        return {"as_int": value}
    return {"as_expr": {"expr_str": value, "hint": {"as_int": 4}}}


def meta(shape, dtype="float32", strides=None, offset=0):
    examples = [n if isinstance(n, int) else 4 for n in shape]
    strides = strides or [int(np.prod(examples[i + 1 :])) for i in range(len(shape))]
    sizes = {"sizes": list(map(size, shape)), "strides": list(map(size, strides))}
    return {"dtype": CODES[dtype], "storage_offset": size(offset), "layout": 7, **sizes}


def argument(value):
    """A string names a tensor; a dict is already in the archive's form."""
    if isinstance(value, str):
        return {"as_tensor": {"name": value}}
    if isinstance(value, dict):
        return value
    return {{int: "as_int", float: "as_float", list: "as_ints"}[type(value)]: value}


def container(kind, children, context=None):
    return {"type": kind, "context": json.dumps(context), "children_spec": children}


@dataclass
class Builder:
    """A program under construction. Its inputs are passed by position."""

    tensors: dict = field(default_factory=dict)
    nodes: list = field(default_factory=list)
    stored: dict = field(default_factory=dict)
    payloads: dict = field(default_factory=dict)
    entries: dict = field(default_factory=dict)
    inputs: list = field(default_factory=list)
    ranges: dict = field(default_factory=dict)
    guards: list = field(default_factory=list)
    major: int = 8

    def input(self, name, shape, dtype="float32"):
        self.tensors[name] = meta(shape, dtype)
        self.inputs.append(name)

    def store(self, name, values, kind="parameter", *, path=None, pickled=False, **layout):
        """With ``path``, the tensor is a view of a storage that is already there."""
        self.entries.setdefault(f"data/weights/{path or name}", values.tobytes())
        self.tensors[name] = meta(values.shape, values.dtype.name, **layout)
        self.stored[name] = {kind: {"arg": {"name": name}, f"{kind}_name": f"layer.{name}"}}
        payload = {"path_name": path or name, "use_pickle": pickled}
        self.payloads[f"layer.{name}"] = payload | {"tensor_meta": self.tensors[name]}

    def call(self, name, like, target, /, **arguments):
        """``like`` is the result's shape, or a tensor of its shape and type."""
        self.tensors[name] = self.tensors[like] if isinstance(like, str) else meta(like)
        inputs = [{"name": key, "arg": argument(value)} for key, value in arguments.items()]
        node = {"target": f"torch.ops.{target}", "name": name, "metadata": {}}
        self.nodes.append(node | {"inputs": inputs, "outputs": [argument(name)]})

    def program(self, outputs, returned):
        args = container("builtins.tuple", [LEAF] * len(self.inputs))
        call = container("builtins.tuple", [args, container("builtins.dict", [], [])])
        root = {
            "in_spec": json.dumps([1, call]),
            "out_spec": json.dumps([1, returned]),
            "forward_arg_names": self.inputs,
        }
        graph = {
            "inputs": list(map(argument, [*self.stored, *self.inputs])),
            "outputs": list(map(argument, outputs)),
            "nodes": self.nodes,
            "tensor_values": self.tensors,
            "sym_int_values": {},
        }
        feeds = [{"user_input": {"arg": argument(name)}} for name in self.inputs]
        signature = {
            "input_specs": [*self.stored.values(), *feeds],
            "output_specs": [{"user_output": {"arg": argument(name)}} for name in outputs],
        }
        calls = [{"fqn": "", "signature": root}]
        bounds = {key: {"min_val": a, "max_val": b} for key, (a, b) in self.ranges.items()}
        return {
            "graph_module": {"graph": graph, "signature": signature, "module_call_graph": calls},
            "range_constraints": bounds,
            "schema_version": {"major": self.major, "minor": 20},
            "torch_version": "2.13.0",
            "guards_code": self.guards,
        }

    def archive(self, *outputs, returned=LEAF, compression=zipfile.ZIP_STORED):
        entries = {
            "models/model.json": json.dumps(self.program(outputs, returned)),
            "data/weights/model_weights_config.json": json.dumps({"config": self.payloads}),
            "data/constants/model_constants_config.json": json.dumps({"config": {}}),
            "byteorder": "little",
        }
        return zipped(entries | self.entries, compression)


def zipped(entries, compression=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for name, content in entries.items():
            archive.writestr(f"saved/{name}", content)
    return stream.getvalue()
