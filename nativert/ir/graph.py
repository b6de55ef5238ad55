"""Arrays, the nodes of a graph, and the blocks that hold them in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from nativert.ir.dtypes import Data, DType
from nativert.ir.sizes import Polynomial, Shape, Size, product

Operand: TypeAlias = "Array | Size | float"

VIEWS = frozenset({"reshape", "transpose", "broadcast", "slice", "windows"})


@dataclass(frozen=True, eq=False)
class Weight:
    """A named parameter. ``read`` fetches its values, which no pass looks at."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    read: Callable[[], Data] = field(repr=False)


def _operator(name: str, *, swapped: bool = False) -> Callable[[Array, Operand], Array]:
    def method(self: Array, other: Operand) -> Array:
        from nativert.ir.broadcasting import apply

        return apply(name, other, self) if swapped else apply(name, self, other)

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Array:
    """The immutable result of one primitive. ``origin`` names the source node that it came from.

    Operators broadcast, and need equal dtypes; a Python number or a size takes the array's.
    ``==`` is identity, which for pure nodes means the same computation: use ``ops.equal``.
    A static array depends only on weights and constants, so it is computed when compiling.
    """

    primitive: str
    operands: tuple[Array, ...]
    attributes: dict[str, Any]
    shape: Shape
    dtype: DType
    origin: str
    is_static: bool
    has_effect: bool

    __array_ufunc__ = None

    def __repr__(self) -> str:
        return (
            f"<{self.attributes.get('operation', self.primitive)} {self.dtype}{list(self.shape)}>"
        )

    def __bool__(self) -> bool:
        raise TypeError("a symbolic array has no truth value")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.attributes.get("blocks", ())  # type: ignore[no-any-return]

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __floordiv__, __mod__ = _operator("floor_divide"), _operator("remainder")
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __xor__ = _operator("bitwise_xor")
    __lshift__, __rshift__ = _operator("left_shift"), _operator("right_shift")
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)

    def __neg__(self) -> Array:
        from nativert.ir.broadcasting import apply

        return apply("negative", self)

    def __invert__(self) -> Array:
        return self ^ (True if self.dtype.kind == "b" else int(~self.dtype.type(0)))


@dataclass(eq=False)
class Block:
    """Nodes in an order that can run. They may use the nodes of enclosing blocks."""

    parameters: list[Array] = field(default_factory=list)
    nodes: list[Array] = field(default_factory=list)
    results: list[Array] = field(default_factory=list)

    def walk(self) -> Iterator[Array]:
        """Every node, those of inner blocks before the node that holds them."""
        for node in self.nodes:
            for block in node.blocks:
                yield from block.walk()
            yield node


@dataclass(frozen=True)
class Graph:
    """A traced function, valid wherever its ``guards`` hold.

    ``values`` has the bytes of the inputs that are guarded by value. ``baked`` has the weights
    whose values shaped the graph. The body's results are the outputs, then the new contents of the
    inputs at the positions ``written``.
    """

    body: Block
    outputs: tuple[str, ...]
    guards: tuple[Polynomial, ...] = ()
    values: dict[Array, bytes] = field(default_factory=dict)
    baked: frozenset[Weight] = frozenset()
    written: tuple[int, ...] = ()


def literal(x: Array, limit: int = 1024) -> Data | None:
    """The elements of a small constant, where symbolic ones make an array of objects."""
    if x.primitive == "constant":
        return x.attributes["value"]  # type: ignore[no-any-return]
    if x.primitive == "broadcast" and isinstance(x.size, int) and x.size <= limit:
        value = literal(x.operands[0])
        if value is not None and all(isinstance(length, int) for length in x.shape):
            return np.broadcast_to(value, x.shape)  # type: ignore[arg-type]
    return None


def uniform(x: Array) -> Array | None:
    """The scalar that fills ``x``, if it is known to be one value throughout."""
    if x.primitive == "broadcast":
        x = x.operands[0]
    return x if x.ndim == 0 else None


def number(x: Array) -> Any:
    """The Python number that fills ``x``, or None if there is no such constant."""
    scalar = uniform(x)
    value = None if scalar is None else literal(scalar)
    return None if value is None or value.dtype == object else value.item()


def ancestors(*roots: Array) -> list[Array]:
    """The roots and all that they are computed from, each after its operands."""
    order: dict[Array, None] = {}
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            order[node] = None
        elif node not in order:
            stack += [(node, True), *((operand, False) for operand in reversed(node.operands))]
    return list(order)
