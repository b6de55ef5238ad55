"""Matching a node with its adapter, and telling what the node aliases and writes."""

from __future__ import annotations

import keyword
from dataclasses import dataclass
from itertools import islice
from typing import Any

from nativert.frontends.pt2.aten.registry import COMPLEX, REAL, VIEWED, Adapter
from nativert.frontends.pt2.schema import Graph, Name, Node, TensorMeta, names_in

_IRRELEVANT = frozenset(
    {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "generator", "out"}
)
_SUPPLIED = frozenset({"dtype", "recorded"})
_DROPOUTS = frozenset({"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"})
_MAY_COPY = frozenset({"to", "type_as", "contiguous", "reshape", "reshape_as", "flatten", "ravel"})


@dataclass(frozen=True)
class Binding:
    """How to run one ATen node.

    ``target`` receives the result, if the operator works in place. ``updated`` receive the values
    that follow the results. The results are aliases of ``viewed``.
    """

    adapter: Adapter
    first: tuple[Any, ...]
    named: dict[str, Any]
    target: Name | None
    updated: tuple[Name | None, ...]
    viewed: Name | None


def _functional(name: str) -> str:
    """The name of the operator that computes what this one stores."""
    if name.startswith("__i"):
        return "__" + name.removeprefix("__i")
    return name if name.endswith("__") else name.removesuffix("_")


def _find(name: str, overload: str, is_complex: bool) -> Adapter | None:
    tables = (COMPLEX, REAL) if is_complex else (REAL,)
    keys = f"{name}.{overload}", name
    return next((table[key] for table in tables for key in keys if key in table), None)


def bind(node: Node, graph: Graph) -> Binding | None:
    """None if there is no adapter that takes the node's arguments."""
    namespace, name, overload = (*node.target.split("."), "", "")[:3]
    tensors = [graph.tensors.get(name) for name in names_in([node.operands, node.outputs])]
    is_complex = any(meta is not None and meta.dtype.kind == "c" for meta in tensors)
    name = name if namespace == "aten" else f"{namespace}::{name}"
    pure = _functional(name)
    # Functionalised graphs spell each view `name_copy`.
    copied = _find(pure.removesuffix("_copy"), overload, is_complex)
    adapter = _find(name, overload, is_complex) or _find(pure, overload, is_complex)
    is_copy = adapter is None and copied is not None and copied.operands is VIEWED
    adapter = copied if is_copy else adapter
    if (view := _hidden_view(pure, node, graph)) is not None:
        return view
    if adapter is None:
        return None

    first = tuple(node.operands[:1])
    named = {
        key + "_" * keyword.iskeyword(key): value
        for key, value in node.arguments[1:]
        if key not in _IRRELEVANT
    }
    try:
        adapter.signature.bind(*first, **named, **dict.fromkeys(filter(adapter.takes, _SUPPLIED)))
    except TypeError:
        return None

    if adapter.operands is VIEWED:
        is_view = not is_copy and (pure not in _MAY_COPY or _is_view(node, graph))
        return Binding(adapter, first, named, None, (), first[0] if is_view else None)
    # `resize_` gives its tensor a new shape, so later nodes read its result instead.
    target = first[0] if pure not in (name, "resize") else dict(node.arguments).get("out")
    is_training = named.get("training") or named.get("use_input_stats")
    updated = tuple(named.get(key) for key in adapter.updates if is_training)
    return Binding(adapter, first, named, target, updated, target)


def _hidden_view(name: str, node: Node, graph: Graph) -> Binding | None:
    """With some arguments an operator has nothing to compute, and torch gives an alias."""
    match node.operands:
        case [Name() as x, rate, is_training] if name in _DROPOUTS and not (rate and is_training):
            return Binding(REAL["alias"], (x,), {}, None, (), x)
        case [str() as equation, [Name() as x], *_] if name == "einsum":
            if (order := _permutation(equation, len(graph.tensors[x.text].sizes))) is not None:
                return Binding(REAL["permute"], (x,), {"dims": order}, None, (), x)
    return None


def _permutation(equation: str, rank: int) -> list[int] | None:
    """The order of axes that an einsum of one operand gives, if it only rearranges them."""
    before, arrow, after = equation.replace(" ", "").replace("...", ".").partition("->")
    after = after if arrow else "".join(sorted(before))
    if len(set(before)) != len(before) or sorted(before) != sorted(after):
        return None
    axes = iter(range(rank))
    spans = {c: list(islice(axes, rank - len(before) + 1 if c == "." else 1)) for c in before}
    return [axis for letter in after for axis in spans[letter]]


def _is_view(node: Node, graph: Graph) -> bool:
    """Whether an operator that copies only when it must gave an alias in torch."""
    source, result = graph.tensors[node.operands[0].text], graph.tensors[node.outputs[0].text]
    if source.dtype != result.dtype or dict(node.arguments).get("copy"):
        return False
    # An alias visits the storage in the same order; a copy that had to be made does not.
    return _runs(source) == _runs(result)


def _runs(meta: TensorMeta) -> list[Any]:
    """The strides at which a walk over the elements, last axis first, starts a new run."""
    runs: list[Any] = []
    expected = None
    for size, stride in zip(meta.sizes[::-1], meta.strides[::-1], strict=True):
        if size.hint != 1:
            runs += [stride.hint] if stride.hint != expected or expected is None else []
            if size.hint is None or stride.hint is None:
                break  # it depends on data, so there is no example to go on with
            expected = stride.hint * size.hint
    return runs
