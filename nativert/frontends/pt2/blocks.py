"""Higher-order operators: where their blocks and operands lie among a node's arguments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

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


def block_of(node: Node) -> Inline | Branch | Loop | None:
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
        case "while_loop", [Graph() as test, Graph() as body, carried, fixed]:
            return Loop(test, body, _flat(carried), _flat(fixed))
    return None


def _flat(operands: Any) -> list[Any]:
    return list(operands or ())
