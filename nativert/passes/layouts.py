"""Chooses the order in which each stored array's axes lie in memory."""

from __future__ import annotations

from collections.abc import Sequence

from nativert.ir import sizes
from nativert.ir.graph import Array, Block
from nativert.ir.loops import Counter, Element, Expression, Lookup, Storage, counters_in, walk
from nativert.ir.sizes import Shape, Size, Symbol
from nativert.passes.fusion import Fusion
from nativert.passes.products import result_order


def row_major(x: Array | Storage) -> tuple[int, ...]:
    return tuple(range(len(x.shape)))


def significant(shape: Shape, order: Sequence[int]) -> list[int]:
    """An order without the axes that are 1 long, whose place makes no difference."""
    return [axis for axis in order if shape[axis] != 1]


def product_order(fusion: Fusion, x: Array, product: Array) -> tuple[int, ...]:
    """Rows may be stored in any order, so they take the one that a transpose asks for."""
    own = result_order(product)
    users = (user for user in fusion.users[x] if isinstance(user, Array))
    orders = (user.attributes["order"] for user in users if user.primitive == "transpose")
    return next((order for order in orders if order[-1] == own[-1]), own)


def inherited_order(fusion: Fusion, x: Array, index: Shape, value: Expression) -> tuple[int, ...]:
    """The order of the largest array read, so that layouts carry through pointwise work."""
    reads = [r.storage.offset(r.indices) for r in walk(value) if isinstance(r, Element)]
    if not reads or is_result(fusion, x):
        return row_major(x)
    own = frozenset().union(*map(counters_in, index))
    position = max(reads, key=lambda at: len(counters_in(at) & own))
    slopes = {axis: _slope(position, i) for axis, i in enumerate(index) if i != 0}
    moving = [axis for axis in slopes if slopes[axis]]
    by_slope = iter(sorted(moving, key=lambda axis: -slopes[axis]))
    order = [next(by_slope) if axis in moving else axis for axis in row_major(x)]
    if moving and len(moving) < len(slopes) and x.primitive != "gather":
        # An axis that only repeats goes beside the one that it follows.
        order = [axis for axis in order if axis in moving]
        for axis in (axis for axis in row_major(x) if axis not in moving):
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    return tuple(order)


def is_result(fusion: Fusion, x: Array) -> bool:
    """Results of blocks are row-major, so their producers had better be."""
    return any(
        isinstance(user, Block) or (user.primitive == "reshape" and is_result(fusion, user))
        for user in fusion.users[x]
    )


def _slope(position: Size, index: Size) -> int:
    """Roughly how far a position moves along one loop, whatever arithmetic is in between."""
    counter = sizes.as_atom(index)
    assert isinstance(counter, Counter)

    def at(steps: int) -> int:
        def value(symbol: Symbol) -> int:
            if isinstance(symbol, Counter | Lookup):
                return steps if counter in counters_in(symbol.size) else 0
            return max(sizes.estimate(symbol.size), 2)

        return sizes.evaluate(position, value)

    steps = min(max(sizes.estimate(counter.extent), 2) - 1, 64)
    return -(-abs(at(steps) - at(0)) * 64 // steps)
