"""One kernel being written: its arguments, its index arithmetic and its loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import reduce

from nativert.ir import sizes
from nativert.ir.dtypes import widened
from nativert.ir.loops import Constant, Counter, Expression, Index, Storage, walk
from nativert.ir.sizes import Atom, Operation, Size, Symbol
from nativert.kernels.elements import storage_type
from nativert_executor.native.builder import Function
from nativert_executor.native.target import Target
from nativert_executor.native.values import ADDRESS, BOOL, I32, I64, U64, Pointer, Type, Value

THREADS = Symbol("lanes", hint=1, least=1, ceiling=4096)
"""How many threads may be inside one kernel at once."""

_LONGEST_SUM = 6
"""LLVM tries many groupings of each address's terms. With a hundred, that takes minutes."""

Point = Mapping[Symbol, Value]
Range = tuple[Value, Value]


@dataclass(frozen=True)
class Lanes:
    """A vector of ``width`` steps of a loop. ``count`` says how many exist, unless all do."""

    loop: Counter
    width: int
    count: Value | None = None

    def mask(self, width: int | None = None, count: Value | None = None) -> Value | None:
        """The first ``count`` of ``width`` lanes; by default, this vector's own."""
        count, width = self.count if count is None else count, width or self.width
        if count is None:
            return None
        return count.function.vector(I32, range(width)) < count.to(I32)


class Kernel(Function):
    """Has the signature that `nativert_executor.program.Kernel` describes."""

    def __init__(self, target: Target) -> None:
        super().__init__(I32, ADDRESS, ADDRESS, I64, I64, I64)
        self.target = target
        if "avx512f" not in target.features:  # only its masks have to be hidden from LLVM
            self.unknown_true = self.constant(BOOL, 1)
        self._table, self._places, self.begin, self.end, self.thread = self.parameters
        self.arguments: dict[Storage | Symbol, int] = {}
        self.faults: list[str] = []
        self.operands: dict[Size, None] = {}
        """The sizes that it divides or compares."""
        self.scratch: list[Storage] = []
        self.moved: dict[Storage, Pointer] = {}
        self._spare: Pointer | None = None

    def _argument(self, wanted: Storage | Symbol) -> Pointer:
        place = self.arguments.setdefault(wanted, len(self.arguments))
        entry = self._places.points_to(I32).load(place, stable=True)
        return self._table.points_to(I64) + entry.to(I64)

    def pointer(self, storage: Storage) -> Pointer:
        """The start of the storage's root."""
        if storage.root in self.moved:
            return self.moved[storage.root].cast(storage_type(storage.dtype))
        address = self._argument(storage.root).cast(ADDRESS).load(stable=True)
        return address.points_to(storage_type(storage.dtype))

    def own_scratch(self, like: Storage, length: Size) -> Pointer:
        """Planned memory that only this thread uses, in cache lines of its own."""
        line = 64 // like.dtype.itemsize
        length = sizes.ceil_divide(length, line) * line
        storage = Storage(f"{like.name} (scratch)", like.dtype, (THREADS.size, length), (0, 1))
        self.scratch.append(storage)
        return self.pointer(storage) + self.thread * self.size(length)

    @property
    def spare(self) -> Value:
        """Memory to read from in place of an element that does not exist."""
        self._spare = self._spare or self.array(I64, 64)
        return self._spare.address

    def fail(self, condition: Value, message: str) -> None:
        if message not in self.faults:
            self.faults.append(message)
        with self.when(condition):
            self.give(self.faults.index(message) + 1)

    # Index arithmetic

    def size(
        self, size: Size, known: Callable[[Symbol], Value | None] | Point | None = None
    ) -> Value:
        """Terms are added outermost first, so that the slow ones leave the inner loops.

        The constant comes last, where it can be a displacement in an address.
        """
        find = known if callable(known) else (known or {}).get
        parts, constant = [], 0
        for monomial, factor in sizes.terms(size).items():
            atoms = [self._atom(atom, find) for atom in monomial]
            factor *= math.prod(int(x.number) for x in atoms if x.number is not None)
            if unknown := sorted((x for x in atoms if x.number is None), key=_lateness):
                parts += [reduce(Value.__mul__, unknown, self.integer(factor))] if factor else []
            else:
                constant += factor
        total = self.integer(0)
        for count, part in enumerate(sorted(parts, key=_lateness)):
            total = (total.opaque() if count and count % _LONGEST_SUM == 0 else total) + part
        return total + constant

    def _atom(self, atom: Atom, find: Callable[[Symbol], Value | None]) -> Value:
        if isinstance(atom, Symbol):
            value = find(atom)
            assert value is not None or not isinstance(atom, Counter), "a loop is not open"
            return self._argument(atom).load(stable=True) if value is None else value
        assert isinstance(atom, Operation)
        self.operands |= dict.fromkeys(atom.operands)
        values = [self.size(operand, find) for operand in atom.operands]
        match atom.name:
            case "//":
                return divide(*values, signed=sizes.bounds(atom.operands[0])[0] < 0)
            case "==":
                return values[0].equals(values[1]).to(I64)
            case "<=":
                return (values[0] <= values[1]).to(I64)
            case "min":
                return reduce(Value.minimum, values)
            case "max":
                return reduce(Value.maximum, values)
        return reduce(Value.maximum, values) * reduce(Value.minimum, values).minimum(1)

    def extent(self, loop: Counter) -> Value | int:
        return loop.extent if isinstance(loop.extent, int) else self.size(loop.extent)

    # Loops

    def width(self, loop: Counter, *values: Expression) -> int:
        """The lanes of one register of the widest type in use, or fewer for a short loop."""
        types = (widened(x.dtype) for x in walk(*values) if not isinstance(x, Index | Constant))
        width = self.target.vector_bytes // max((dtype.itemsize for dtype in types), default=4)
        while width > 2 and sizes.known(loop.extent <= width // 2):
            width //= 2
        return width

    def case(self, condition: Size, body: Callable[[], None]) -> None:
        """A branch on sizes. One that can never run is not written."""
        if condition != 0:
            with self.when(self.size(condition).differs(0)):
                body()

    @contextmanager
    def true_lanes(self, condition: Value) -> Iterator[Value]:
        """Loops over the lanes in which a condition holds."""
        left = self.variable(condition.view(Type("u", condition.type.lanes)).to(I64))
        with self.forever():
            bits = left.value
            with self.when(bits.equals(0)):
                self.leave()
            left.value = bits & bits - 1
            yield (~bits & bits - 1).apply("ctpop")

    @contextmanager
    def nest(self, loops: Sequence[Counter], point: Point) -> Iterator[Point]:
        with ExitStack() as stack:
            yield {**point, **{c: stack.enter_context(self.loop(self.extent(c))) for c in loops}}

    @contextmanager
    def runs(self, loops: Sequence[Counter], flat: Range) -> Iterator[tuple[Point, Range]]:
        """Cuts a flat range of some loops into ranges of the last one."""
        if len(loops) < 2:
            yield {}, flat
            return
        length = self.size(loops[-1].extent)
        first, stop = divide(flat[0], length), divide(flat[1] + length - 1, length)
        with self.loop(stop, first) as run:
            point, rest = dict[Symbol, Value](), run
            for loop in loops[-2:0:-1]:
                above = divide(rest, self.size(loop.extent))
                point[loop], rest = rest - above * self.size(loop.extent), above
            start = run * length
            inside = (flat[0] - start).maximum(0), (flat[1] - start).minimum(length)
            yield {loops[0]: rest, **point}, inside

    def vectors(
        self,
        loop: Counter,
        span: Range | None,
        width: int,
        body: Callable[[Value, Lanes], None],
        *,
        is_long: bool = False,
    ) -> None:
        """Calls ``body`` with each vector's first step. ``span`` is None for the whole loop.

        A long body is written once, under a mask, where masks cost nothing.
        """
        if span is None and isinstance(loop.extent, int):
            whole = loop.extent // width * width
            if whole == loop.extent or not (is_long and self.target.vector_bytes == 64):
                if whole:
                    with self.loop(whole, step=width) as at:
                        body(at, Lanes(loop, width))
                if whole < loop.extent:
                    body(self.integer(whole), Lanes(loop, width, self.integer(loop.extent - whole)))
                return
        start, stop = span or (self.integer(0), self.size(loop.extent))
        if is_long and self.target.vector_bytes == 64:
            with self.loop(stop, start, width) as at:
                body(at, Lanes(loop, width, (stop - at).minimum(width)))
            return
        rest = (stop - start).maximum(0) & (width - 1)
        with self.loop(stop - rest, start, width) as at:
            body(at, Lanes(loop, width))
        with self.when(rest > 0):
            body(stop - rest, Lanes(loop, width, rest))


def divide(a: Value, b: Value, *, signed: bool = False) -> Value:
    """Rounds down. A divisor below 1 counts as 1."""
    divisor = (b if b.number is not None and b.number > 0 else b.maximum(1)).to(U64)
    if not signed:
        return (a.to(U64) // divisor).to(I64)
    sign = a >> 63
    return ((a ^ sign).to(U64) // divisor).to(I64) ^ sign


def _lateness(value: Value) -> tuple[int, int]:
    return value.type.lanes, value.depth
