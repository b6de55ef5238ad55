"""Loop nests over memory: the form between a graph and machine code.

Views have become index arithmetic here, and each stage computes its elements from one expression.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

from nativert.ir import sizes
from nativert.ir.dtypes import Data, DType
from nativert.ir.graph import Array
from nativert.ir.sizes import Shape, Size, Symbol


class Counter(Symbol):
    """The variable of a loop."""

    def __init__(self, extent: Size) -> None:
        super().__init__("i", ceiling=extent - 1)
        self.extent = extent


class Lookup(Symbol):
    """An index that is data. It wraps if negative, and is a fault if outside ``length``."""

    def __init__(self, value: Expression, length: Size, fault: str) -> None:
        super().__init__("j", ceiling=length - 1)
        self.value, self.length, self.fault = value, length, fault


@dataclass(eq=False)
class Storage:
    """The memory of one array. ``order`` lists its axes from the slowest to the fastest.

    With a ``parent`` it is the window of that storage at ``starts`` or, without ``starts``, the
    same bytes under another shape. ``node`` is the array that it holds, if it is one of the graph.
    """

    name: str
    dtype: DType
    shape: Shape
    order: tuple[int, ...]
    kind: Literal["arena", "input", "output", "weight", "counter", "object"] = "arena"
    node: Array | None = None
    parent: Storage | None = None
    starts: Shape | None = None

    @property
    def root(self) -> Storage:
        return self if self.parent is None else self.parent.root

    @property
    def lineage(self) -> list[Storage]:
        """Itself, and each storage that it lies in."""
        return [self] if self.parent is None else [self, *self.parent.lineage]

    @property
    def size(self) -> Size:
        return sizes.product(self.shape)

    @property
    def strides(self) -> Shape:
        if self.parent is not None and self.starts is not None:
            return self.parent.strides
        dense = sizes.strides_of(tuple(self.shape[axis] for axis in self.order))
        return tuple(dense[self.order.index(axis)] for axis in range(len(self.shape)))

    def offset(self, index: Sequence[Size] | None = None) -> Size:
        """The position of an element, or else of the first, in the root storage."""
        own = sizes.total(i * stride for i, stride in zip(index or (), self.strides, strict=False))
        return own if self.parent is None else own + self.parent.offset(self.starts)


@dataclass(frozen=True, eq=False)
class Expression:
    """A scalar at each point of some loops. ``indices`` are its sizes, ``operands`` the rest."""

    dtype: DType
    operands: tuple[Expression, ...] = field(default=(), kw_only=True)
    indices: tuple[Size, ...] = field(default=(), kw_only=True)

    @cached_property
    def counters(self) -> frozenset[Symbol]:
        """The loop variables that it depends on."""
        parts = [*(x.counters for x in self.operands), *map(counters_in, self.indices)]
        return frozenset().union(*parts)


@dataclass(frozen=True, eq=False)
class Constant(Expression):
    value: Data


class Index(Expression):
    """The value of its one index."""


@dataclass(frozen=True, eq=False)
class Element(Expression):
    """A read at one index for each axis. It becomes a `Load` once the strides are final."""

    storage: Storage


@dataclass(frozen=True, eq=False)
class Load(Expression):
    """A read at its one index, a position in the root storage."""

    storage: Storage


@dataclass(frozen=True, eq=False)
class Apply(Expression):
    """A scalar operation, ``cast`` or ``bitcast``."""

    operation: str


class Guarded(Expression):
    """The first operand where all the indices, which are conditions, hold; else the second.

    The first operand's memory is not touched where they do not.
    """


@dataclass(frozen=True, eq=False)
class Reduction(Expression):
    """Its operand combined over ``loops``."""

    operation: str
    loops: tuple[Counter, ...]


class Sum(Expression):
    """The finished sum of products of a `Product` or a `Transform`."""


def counters_in(size: Size) -> frozenset[Symbol]:
    found: set[Symbol] = set()
    for symbol in sizes.symbols(size):
        if isinstance(symbol, Lookup):
            found |= symbol.value.counters
        elif isinstance(symbol, Counter):
            found.add(symbol)
    return frozenset(found)


def walk(*roots: Expression) -> Iterator[Expression]:
    """Each expression once, those behind lookups included."""
    seen: set[Expression] = set()
    stack = list(reversed(roots))
    while stack:
        if (expression := stack.pop()) not in seen:
            seen.add(expression)
            yield expression
            stack += reversed(expression.operands)
            for index in expression.indices:
                stack += [lookup.value for lookup in lookups_in(index)]


def lookups_in(size: Size) -> list[Lookup]:
    return sorted((s for s in sizes.symbols(size) if isinstance(s, Lookup)), key=lambda s: s.key)


def stride_along(position: Size, counter: Symbol) -> Size | None:
    """How far a position moves for each step of a loop, or None if that varies."""
    slope = {}
    for monomial, factor in sizes.terms(position).items():
        others = tuple(atom for atom in monomial if atom is not counter)
        if len(others) < len(monomial) - 1 or any(counter in counters_in(a.size) for a in others):
            return None
        if len(others) < len(monomial):
            slope[others] = factor
    return sizes.from_terms(slope)


def unflatten(flat: Size, shape: Sequence[Size]) -> Shape:
    """The row-major index of a flat position."""
    index: list[Size] = []
    for axis in reversed(range(len(shape))):
        is_first = all(length == 1 for length in shape[:axis])
        above = 0 if is_first else sizes.floor_divide(flat, shape[axis])
        index.append(0 if shape[axis] == 1 else flat - above * shape[axis])
        flat = flat if shape[axis] == 1 else above
    return tuple(reversed(index))


def flatten(index: Sequence[Size], shape: Shape) -> Size:
    return sizes.total(i * step for i, step in zip(index, sizes.strides_of(shape), strict=True))


class Substitution:
    """Rewrites expressions in other loop variables, and turns elements into loads.

    ``loops`` has the new loops of those reductions whose own variables are replaced.
    """

    def __init__(
        self, values: Mapping[Symbol, Size], loops: Mapping[Expression, tuple[Counter, ...]] = {}
    ) -> None:
        self._values, self._loops = dict(values), loops
        self._done: dict[Expression, Expression] = {}

    def size(self, size: Size) -> Size:
        for lookup in lookups_in(size):
            if lookup not in self._values:
                self._values[lookup] = Lookup(self(lookup.value), lookup.length, lookup.fault).size
        return sizes.substitute(size, self._values)

    def __call__(self, x: Expression) -> Expression:
        if x not in self._done:
            if isinstance(x, Element):
                position = self.size(x.storage.offset(x.indices))
                self._done[x] = Load(x.dtype, x.storage, indices=(position,))
            else:
                operands, indices = tuple(map(self, x.operands)), tuple(map(self.size, x.indices))
                own: dict[str, Any] = {"loops": self._loops[x]} if x in self._loops else {}
                self._done[x] = replace(x, operands=operands, indices=indices, **own)
        return self._done[x]


@dataclass(frozen=True, eq=False)
class Stage:
    """Stores each of ``values`` at the element in ``targets``, for every point of ``loops``.

    Vectors run along ``lane``: one of the loops, or a loop of a reduction.
    """

    name: str
    loops: tuple[Counter, ...]
    targets: tuple[Expression, ...]
    values: tuple[Expression, ...]
    lane: Counter | None = field(default=None, kw_only=True)

    @cached_property
    def reads(self) -> list[Load]:
        inside = (x for x in walk(*self.values, *self.targets) if x not in self.targets)
        return [x for x in inside if isinstance(x, Load)]

    @cached_property
    def writes(self) -> list[Load]:
        return [x for x in self.targets if isinstance(x, Load)]

    def rewritten(self, values: Mapping[Symbol, Size], loops: Sequence[Counter]) -> Self:
        change = Substitution(values)
        targets, results = tuple(map(change, self.targets)), tuple(map(change, self.values))
        return replace(self, loops=tuple(loops), targets=targets, values=results)


@dataclass(frozen=True)
class Tiling:
    """How a product is multiplied: ``group`` steps of depth at once, in ``rows`` × ``vectors``."""

    instruction: Literal["plain", "bytes", "words", "halves"]
    left: DType
    right: DType
    group: int
    lanes: int
    vectors: int
    rows: int

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    @property
    def step_bytes(self) -> int:
        """Of a packed panel, for one step of depth."""
        return self.width * self.group * self.right.itemsize


@dataclass(frozen=True, eq=False)
class Product(Stage):
    """A matrix product or convolution. Its loops are batch axes, then the row, then the column.

    ``values`` are the epilogue, which is written in terms of `Sum`, then the left and the right
    factor. These range over ``depth``, and the right one over ``panel`` and ``column`` inside it.
    The left one may be `Guarded`, with a row of padding as its other operand.
    """

    depth: tuple[Counter, ...]
    panel: Counter
    column: Counter
    tiling: Tiling
    is_packed: bool


Matrix = tuple[tuple[float, ...], ...]


@dataclass(frozen=True, eq=False)
class Transform(Stage):
    """Multiplies a tile, its second value over ``inputs``, by one of ``matrices`` along each axis.

    The first value is an epilogue in terms of `Sum`, stored over ``outputs`` where the conditions
    hold. A third value stands in for any sum that is not finite.
    """

    inputs: tuple[Counter, ...]
    outputs: tuple[Counter, ...]
    matrices: tuple[Matrix, ...]
    conditions: tuple[Size, ...] = ()


@dataclass(frozen=True, eq=False)
class Scan(Stage):
    """Stores the running reduction of its value along ``along``, which is not among its loops."""

    operation: str
    along: Counter


@dataclass(frozen=True, eq=False)
class Sort(Stage):
    """Sorts its value along ``along``. Over ``rank`` it stores the values, or their positions."""

    along: Counter
    rank: Counter
    descending: bool
    gives_positions: bool


@dataclass(frozen=True, eq=False)
class Scatter(Stage):
    """Runs its loops in order on one thread, and may combine with what the target holds."""

    operation: str | None


@dataclass(frozen=True, eq=False)
class Check(Stage):
    """Faults unless its value is true."""

    message: str


class Draw(Stage):
    """Stores its value, a load of the counter, and advances that atomically."""
