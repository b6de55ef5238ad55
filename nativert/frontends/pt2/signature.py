"""What a program's inputs and outputs are to its caller: feeds, weights, state and results."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

from nativert.frontends.pt2.constraints import Constraints, parse_guards, parse_ranges
from nativert.frontends.pt2.expressions import Expression
from nativert.frontends.pt2.schema import Graph, Json, Name, parse_argument, variant
from nativert.frontends.pt2.survey import Plan
from nativert.frontends.pt2.trees import parse_tree
from nativert.frontends.source import TensorInfo
from nativert.frontends.trees import Call, Fixed, Tree
from nativert.ir.dtypes import BOOL, FLOAT64, INT64
from nativert.ir.graph import Weight
from nativert_executor.errors import UnsupportedError

_SMALL_CONSTANT = 64
"""A tensor constant of up to this many elements is part of the graph, not a weight."""

_NUMBERS = {"as_sym_int": INT64, "as_sym_bool": BOOL, "as_sym_float": FLOAT64}


@dataclass(frozen=True)
class Signature:
    """``sources`` says where each input of the graph comes from; a string is the name of a feed.

    ``results`` and ``mutations`` give positions among the graph's outputs: of the named outputs,
    and of the new values of feeds and state.
    """

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    call: Call
    constraints: Constraints
    sources: tuple[str | Weight | Fixed, ...]
    results: Mapping[str, int]
    mutations: Mapping[str | Weight, int]
    weights: Mapping[str, Weight]
    state: Mapping[str, Weight]
    mutated: frozenset[str]


def next_name(state: str) -> str:
    """The name of a piece of state's value after a run."""
    return f"{state}:next"


def read_signature(
    program: Json, graph: Graph, plan: Plan, stored: Mapping[str, Weight]
) -> Signature:
    module = program["graph_module"]
    specs = module["signature"]
    parameters, returned = _trees(module)
    paths = [(name, *path) for name, tree in parameters.items() for path in tree.paths()]

    sources: dict[Any, str | Weight | Fixed] = {}  # by the name in the graph
    weights: dict[str, Weight] = {}
    leaves: list[str | Fixed] = []
    inputs: list[TensorInfo] = []
    formulas: dict[tuple[str, int | None], Expression] = {}
    for index, (kind, spec) in enumerate(map(variant, specs["input_specs"])):
        if kind in ("parameter", "buffer", "tensor_constant"):
            name = spec[f"{kind}_name"]
            sources[spec["arg"]["name"]] = weights[name] = stored[name]
            continue
        if kind not in ("user_input", "constant_input"):
            raise UnsupportedError(f"the model takes a {kind.replace('_', ' ')} as an input")
        value = parse_argument(spec["arg" if kind == "user_input" else "value"])
        if isinstance(value, Name):
            path = paths[len(leaves)]
            name = _unused(path[0] if len(path) == 1 else value.text, [*leaves, *stored])
            inputs.append(_info(name, spec["arg"], graph))
            formulas |= _formulas(name, value.text, graph)
            leaves.append(name)
        else:
            leaves.append(Fixed(value))
        sources[value.text if isinstance(value, Name) else index] = leaves[-1]

    outputs, results, returns, mutations = _outputs(specs, graph, returned, sources, weights)
    written = {*mutations, *(sources[name] for name in plan.written if name in sources)}
    state = {w.name: w for w in weights.values() if w in written}
    for kind, spec in map(variant, specs["input_specs"]):
        if kind == "tensor_constant":
            constant = weights[name := spec["tensor_constant_name"]]
            if constant not in written and math.prod(constant.shape) <= _SMALL_CONSTANT:
                sources[spec["arg"]["name"]] = Fixed(weights.pop(name).read())

    feeds = {p: leaf for p, leaf in zip(paths, leaves, strict=True) if isinstance(leaf, str)}
    feeds |= {("flat_args", i): leaf for i, leaf in enumerate(leaves) if isinstance(leaf, str)}
    guards = parse_guards(program.get("guards_code", ()), feeds)
    return Signature(
        inputs=(*inputs, *(TensorInfo(n, w.dtype, w.shape, True) for n, w in state.items())),
        outputs=outputs,
        call=Call(parameters, tuple(leaves), returned, returns),
        constraints=Constraints(formulas, parse_ranges(program["range_constraints"]), guards),
        sources=tuple(sources.values()),
        results=results,
        mutations=mutations,
        weights=weights,
        state=state,
        mutated=frozenset(name for name in written if isinstance(name, str)),
    )


def _unused(name: str, taken: Container[Any]) -> str:
    while name in taken:
        name += "_"
    return name


def _trees(module: Json) -> tuple[dict[str, Tree], Tree]:
    """The tree of each parameter of ``forward``, and that of its result."""
    root = module["module_call_graph"][0]["signature"]
    fields = module.get("treespec_namedtuple_fields", {})
    args, kwargs = parse_tree(root["in_spec"], fields).children
    names = root.get("forward_arg_names") or [f"arg_{i}" for i in args.keys]
    keys = [*names[: len(args.keys)], *kwargs.keys]
    parameters = dict(zip(keys, args.children + kwargs.children, strict=True))
    return parameters, parse_tree(root["out_spec"], fields)


def _info(name: str, argument: Json, graph: Graph) -> TensorInfo:
    kind, content = variant(argument)
    if kind in _NUMBERS:
        return TensorInfo(name, _NUMBERS[kind], ())
    meta = graph.tensors[content["name"]]
    shape = tuple(n.symbol if n.variables else int(n.text) for n in meta.sizes)
    return TensorInfo(name, meta.dtype, shape)


def _formulas(feed: str, name: str, graph: Graph) -> dict[tuple[str, int | None], Expression]:
    if name in graph.tensors:
        return {(feed, axis): size for axis, size in enumerate(graph.tensors[name].sizes)}
    return {(feed, None): graph.numbers[name]} if name in graph.numbers else {}


def _outputs(
    specs: Json,
    graph: Graph,
    returned: Tree,
    sources: Mapping[Any, Any],
    weights: Mapping[str, Weight],
) -> tuple[tuple[TensorInfo, ...], dict[str, int], tuple[Any, ...], dict[str | Weight, int]]:
    infos: list[TensorInfo] = []
    results: dict[str, int] = {}
    leaves: list[tuple[int, bool] | Fixed] = []
    mutations: dict[str | Weight, int] = {}
    paths = returned.paths()
    for index, (kind, spec) in enumerate(map(variant, specs["output_specs"])):
        if kind == "user_input_mutation":
            mutations[sources[spec["user_input_name"]]] = index
        elif kind in ("buffer_mutation", "parameter_mutation"):
            mutations[weights[spec[kind.replace("mutation", "name")]]] = index
        elif kind != "user_output":
            raise UnsupportedError(
                f"the model returns a {kind.replace('_', ' ')}; export it for inference only"
            )
        else:
            path, value = next(paths), parse_argument(spec["arg"])
            if not isinstance(value, Name):
                leaves.append(Fixed(value))
                continue
            path = path if path and isinstance(path[0], str) else ("output", *path)
            name = _unused("_".join(map(str, path)), results)
            leaves.append((len(infos), value.text not in graph.tensors))
            infos.append(_info(name, spec["arg"], graph))
            results[name] = index
    return tuple(infos), results, tuple(leaves), mutations
