"""Builds a graph again with some nodes replaced, and without those that nothing needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from nativert.ir.graph import Array, Block, Graph
from nativert.ir.primitives import BUILDERS
from nativert.ir.tracing import Trace, add_node, building, current, nested

Rule: TypeAlias = Callable[[Array], "Array | None"]
"""Gives an equal array to use instead of a node, or None."""


def live_nodes(body: Block) -> set[Array]:
    """The nodes that the results or the effects depend on."""
    live = set(body.results)

    def visit(block: Block) -> None:
        live.update(block.results, block.parameters)
        for node in reversed(block.nodes):
            if node.has_effect or node in live:
                live.add(node)
                live.update(node.operands)
                for inner in node.blocks:
                    visit(inner)

    visit(body)
    return live


def users_of(body: Block) -> dict[Array, list[Array | Block]]:
    """For each node, the nodes that read it and the blocks that it is a result of."""
    users: dict[Array, list[Array | Block]] = defaultdict(list)
    blocks = [body]
    for node in body.walk():
        blocks += node.blocks
        for operand in dict.fromkeys(node.operands):
            users[operand].append(node)
    for block in blocks:
        for result in block.results:
            users[result].append(block)
    return users


def rewrite(
    graph: Graph, *rules: Rule, then: Callable[[Array, Array], Array] = lambda old, new: new
) -> Graph:
    """Each node, once its operands are final, gives way to the first rule that has an answer.

    ``then`` has the last word, and sees the node as it was in ``graph`` too.
    """
    live = live_nodes(graph.body)
    new: dict[Array, Array] = {}

    def copy(old: Block, block: Block) -> Block:
        for node in old.nodes:
            if node.primitive == "parameter":
                block.nodes.append(new.setdefault(node, node))
            elif node in live:
                made = again(node)
                answers = (rule(made) for rule in rules)
                new[node] = then(node, next((x for x in answers if x is not None), made))
                assert (new[node].shape, new[node].dtype) == (node.shape, node.dtype), node
        block.parameters, block.results = old.parameters, [new[x] for x in old.results]
        return block

    def again(node: Array) -> Array:
        operands, attributes = tuple(new[x] for x in node.operands), dict(node.attributes)
        if node.blocks:
            attributes["blocks"] = tuple(map(inner, node.blocks))
        current().origin = node.origin
        if node.primitive in BUILDERS:
            return BUILDERS[node.primitive](*operands, **attributes)
        return add_node(node.primitive, operands, node.shape, node.dtype, **attributes)

    def inner(old: Block) -> Block:
        with nested() as block:
            return copy(old, block)

    with building(Trace()):
        body = copy(graph.body, current().blocks[0])
    live = live_nodes(body)
    for block in [body, *(inner for node in body.walk() for inner in node.blocks)]:
        block.nodes = [node for node in block.nodes if node in live]
    return replace(graph, body=body)
