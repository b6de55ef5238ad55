"""Higher-order operators: where their blocks and operands lie among a node's arguments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from nativert.frontends.pt2.schema import Graph, Node


@dataclass(frozen=True)
class Inline:
    """A ``no_grad`` or ``autocast`` block. The types inside it already show what autocast did."""

    body: Graph
    operands: list[Any]


@dataclass(frozen=True)
class Branch:
    """``torch.cond``."""

    predicate: Any
    if_true: Graph
    if_false: Graph
    operands: list[Any]


@dataclass(frozen=True)
class Loop:
    """``torch.while_loop``. Both blocks take the carried values, then the fixed ones."""

    test: Graph
    body: Graph
    carried: list[Any]
    fixed: list[Any]


@dataclass(frozen=True)
class Scan:
    """``scan``, or with nothing carried ``map``.

    The body takes the carried values, a row of each sequence, then the fixed values. It gives the
    next carried values, then rows to stack.
    """

    body: Graph
    carried: list[Any]
    sequences: list[Any]
    fixed: list[Any]


Block: TypeAlias = Inline | Branch | Loop | Scan


def block_of(node: Node) -> Block | None:
    namespace, _, name = node.target.partition(".")
    if namespace != "higher_order":
        return None
    match name, node.operands:
        case "wrap_with_set_grad_enabled", [_, Graph() as body, *operands]:
            return Inline(body, operands)
        case "wrap_with_autocast", [_, _, _, _, Graph() as body, *operands]:
            return Inline(body, operands)
        case "cond", [predicate, Graph() as if_true, Graph() as if_false, operands]:
            return Branch(predicate, if_true, if_false, _flat(operands))
        case "while_loop", [Graph() as test, Graph() as body, carried, fixed, *_]:
            return Loop(test, body, _flat(carried), _flat(fixed))
        case "scan", [Graph() as body, carried, sequences, fixed, *_]:
            return Scan(body, _flat(carried), _flat(sequences), _flat(fixed))
        case "map_impl", [Graph() as body, sequences, fixed]:
            return Scan(body, [], _flat(sequences), _flat(fixed))
    return None


def _flat(operands: Any) -> list[Any]:
    return list(operands or ())
