"""Decides which arrays are stored. Every other one is computed where it is read."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace

from nativert.ir import sizes
from nativert.ir.dtypes import BOOL, INT64
from nativert.ir.graph import VIEWS, Array, Block, uniform
from nativert.ir.rewriting import users_of
from nativert.ir.scalars import SCALARS
from nativert.passes.folding import folded_nodes
from nativert.passes.simplifying import POINTWISE

_DEEPEST = 48
"""The longest chain in one expression, which bounds both recursion and the size of a kernel."""


@dataclass(frozen=True)
class Fusion:
    """``stored`` arrays get memory. ``products`` maps the end of each epilogue to its product."""

    stored: set[Array]
    folded: set[Array]
    products: dict[Array, Array]
    users: dict[Array, list[Array | Block]]


@dataclass(frozen=True)
class _Read:
    """One way in which a stage reaches an array: two reads are equal if their indices are."""

    stage: object
    block: Block
    path: tuple[Array, ...] = ()
    repeats: bool = False
    may_reduce: bool = True
    is_factor: bool = False
    depth: int = field(default=0, compare=False)


def is_product(node: Array) -> bool:
    """Convolutions with too few outputs a group to fill a vector are reductions instead."""
    if node.primitive == "convolve":
        weights, groups = node.operands[1], node.attributes["groups"]
        outputs = sizes.estimate(weights.shape[0]) // groups
        return outputs > 2 and (groups == 1 or weights.shape[1] != 1)
    return node.primitive == "matmul"


def decide(body: Block, *, fuse: bool = True) -> Fusion:
    """Without ``fuse``, each source node's result is stored."""
    owners = dict.fromkeys(body.nodes, body)
    owners |= {x: block for node in body.walk() for block in node.blocks for x in block.nodes}
    nodes, users, folded = list(body.walk()), users_of(body), folded_nodes(body)
    products = _epilogues([x for x in nodes if x not in folded], users, owners, fuse)
    inlined_products = set(products.values()) - set(products)
    free = _free_nodes(nodes, folded)
    stored = set(products)
    reads: dict[Array, set[_Read]] = defaultdict(set)

    def is_stored_anyway(x: Array) -> bool:
        while x.primitive in ("reshape", "transpose", "slice"):
            x = x.operands[0]
        return x in products or not x.operands or x.primitive == "result" or len(users[x]) > 1

    def can_inline(node: Array, uses: set[_Read]) -> bool:
        if node.primitive in VIEWS or node in free or node in inlined_products:
            return True
        if node in stored or max(use.depth for use in uses) > _DEEPEST:
            return False
        if not fuse and any(getattr(x, "origin", None) != node.origin for x in users[node]):
            return False
        if node.primitive == "pad":
            return True
        if any(use.block is not owners[node] for use in uses):
            return False
        # One cheap operation on one stored array is quicker done again than stored.
        full = [x for x in node.operands if x.primitive != "broadcast"]
        is_cheap = node.primitive == "map" and SCALARS[node.attributes["operation"]].cost == 1
        if any(use.repeats for use in uses):
            return is_cheap and len(full) == 1 and full[0].is_static
        if node.primitive in ("reduce", "convolve"):
            return len(uses) == 1 and all(use.may_reduce for use in uses)
        if len(uses) == 1 or node.primitive not in POINTWISE:
            return len(uses) == 1 and node.primitive in (*POINTWISE, "gather")
        ends = [use.path[-1] for use in uses if use.path and use.path[-1].primitive == "slice"]
        if len(ends) == len(uses) == 2 and sizes.known(ends[0].size + ends[1].size <= node.size):
            return True  # two parts of it are no more work than the whole
        is_cheap |= node.primitive != "map"
        is_few = len(uses) == 2 and not any(use.is_factor for use in uses)
        return is_cheap and is_few and len(full) == 1 and is_stored_anyway(full[0])

    for node in reversed(nodes):
        uses = reads.pop(node, set())
        uses |= {_Read((x, node), x) for x in users[node] if isinstance(x, Block)}
        if node in folded:
            continue
        if not (uses and can_inline(node, uses)) and node.primitive not in VIEWS:
            stored.add(node)
            uses = {_Read(node, owners[node], may_reduce=node not in products)}
        # Three different reads decide as much as any more would.
        for use in sorted(uses, key=lambda use: (not use.repeats, -use.depth))[:3]:
            for position, operand in enumerate(node.operands):
                reads[operand].add(_through(node, position, replace(use, depth=use.depth + 1)))
    return Fusion(stored, folded, products, users)


def _through(node: Array, position: int, use: _Read) -> _Read:
    """How an operand is read, given how the node is."""
    if node.primitive in POINTWISE:
        return use
    path = (*use.path, node)
    if is_product(node):
        return _Read((node.operands[position], position), use.block, is_factor=True)
    match node.primitive:
        case "reshape" | "transpose" | "slice" | "pad":
            return replace(use, path=path, may_reduce=use.may_reduce and node.primitive != "pad")
        case "broadcast" | "windows" | "convolve":
            return replace(use, path=path, repeats=True)
        case "gather":
            return replace(use, path=path, repeats=use.repeats or position == 0, may_reduce=False)
        case "reduce":
            return replace(use, path=path, may_reduce=False)
    may_reduce = node.primitive not in ("scan", "argsort", "sort", "scatter", "check")
    return _Read((node, position), use.block, may_reduce=may_reduce)


def _free_nodes(nodes: list[Array], folded: set[Array]) -> set[Array]:
    """Those that cost next to nothing wherever they are read: index arithmetic and scalars."""
    depths: dict[Array, int] = {}
    for node in nodes:
        is_literal = node.primitive == "constant" and (node.ndim == 0 or node not in folded)
        if is_literal or node.primitive == "iota":
            depths[node] = 0
        elif node.operands and all(x in depths for x in node.operands) and node not in folded:
            is_choice = node.attributes.get("operation") == "where"  # such as a causal mask
            is_index = node.dtype in (INT64, BOOL) or is_choice or uniform(node) is not None
            depth = 1 + max(depths[x] for x in node.operands)
            is_light = node.primitive in VIEWS or (node.primitive in POINTWISE and is_index)
            if is_light and depth < _DEEPEST // 2:
                depths[node] = depth
    return set(depths)


def _epilogues(
    nodes: list[Array],
    users: dict[Array, list[Array | Block]],
    owners: dict[Array, Block],
    fuse: bool,
) -> dict[Array, Array]:
    """Extends each product over the pointwise work that follows, as far as one array sums it up."""
    places = {node: place for place, node in enumerate(nodes)}
    claimed: set[Array] = set()
    products = {}
    for product in filter(is_product, reversed(nodes)):
        region, kept = [product], 1
        waiting = set(users[product])
        while waiting and len(region) < _DEEPEST // 2:
            node = min(waiting, key=lambda x: places.get(x, -1))  # type: ignore[arg-type]
            if isinstance(node, Block) or node.primitive not in POINTWISE or node in claimed:
                break
            if owners[node] is not owners[product] or not (fuse or node.origin == product.origin):
                break
            region.append(node)
            waiting.remove(node)
            kept = kept if waiting else len(region)
            waiting.update(users[node])
        claimed.update(region[:kept])
        products[region[kept - 1]] = product
    return products
