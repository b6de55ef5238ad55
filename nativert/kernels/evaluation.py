"""Emits the code of an expression, for one point of its loops or for a vector of points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import product

import numpy as np

from nativert.ir import sizes
from nativert.ir.dtypes import BOOL, INT64, DType, identity, is_float, widened
from nativert.ir.loops import (
    Apply,
    Constant,
    Counter,
    Expression,
    Guarded,
    Index,
    Load,
    Lookup,
    Reduction,
    lookups_in,
    stride_along,
    walk,
)
from nativert.ir.sizes import Operation, Size, Symbol
from nativert.kernels import arithmetic, elements
from nativert.kernels.kernel import Kernel, Lanes, Point
from nativert.passes.costs import weight
from nativert.passes.vectorising import SHORT
from nativert_executor.native.values import I64, U64, Pointer, Value

_UNROLLED = 9
"""Reductions over at most this many points are written out."""


def natural_width(kernel: Kernel, *values: Expression) -> int:
    """The lanes that one register has for the widest type in these expressions."""
    types = (widened(x.dtype) for x in walk(*values) if not isinstance(x, Index | Constant))
    return kernel.target.vector_bytes // max((dtype.itemsize for dtype in types), default=4)


def both(a: Value | None, b: Value | None) -> Value | None:
    return b if a is None else a if b is None else a & b


@dataclass(frozen=True)
class Evaluator:
    """``point`` has the loops' values, for the first lane.

    Memory is read only where ``guard`` holds. The conditions in ``certain`` need no test.
    """

    kernel: Kernel
    point: Point
    lanes: Lanes | None = None
    guard: Value | None = None
    certain: frozenset[Size] = frozenset()
    known: dict[Expression | Lookup, Value] = field(default_factory=dict)

    def __call__(self, x: Expression) -> Value:
        """A scalar, if it is the same in all lanes."""
        if x not in self.known:
            self.known[x] = self._evaluate(x)
        return self.known[x]

    def _evaluate(self, x: Expression) -> Value:
        match x:
            case Constant():
                return elements.literal(self.kernel, x.value)
            case Index():
                return elements.convert(self.size(x.indices[0]), INT64, x.dtype)
            case Load():
                return elements.decode(self.load(x), x.dtype)
            case Apply(operation="cast"):
                return elements.convert(self(x.operands[0]), x.operands[0].dtype, x.dtype)
            case Apply(operation="bitcast"):
                return elements.reinterpret(self(x.operands[0]), x.operands[0].dtype, x.dtype)
            case Apply():
                return arithmetic.apply(x.operation, x.operands[-1].dtype, *map(self, x.operands))
            case Guarded() if self.certain.issuperset(x.indices):
                return self(x.operands[0])
            case Guarded():
                holds = self.condition(x.indices)
                inside = replace(self, guard=both(self.guard, holds), known=dict(self.known))
                return holds.select(inside(x.operands[0]), self(x.operands[1]))
        assert isinstance(x, Reduction), x
        return self._reduce(x)

    # Indices

    def size(self, size: Size, *, first_lane: bool = False) -> Value:
        def find(symbol: Symbol) -> Value | None:
            if isinstance(symbol, Lookup):
                return self._look_up(symbol)
            if self.lanes and symbol is self.lanes.loop and not first_lane:
                return self.point[symbol] + self.kernel.vector(I64, range(self.lanes.width))
            return self.point.get(symbol)

        return self.kernel.size(size, find)

    def condition(self, conditions: Sequence[Size]) -> Value:
        tests = [self.size(c).differs(0) for c in conditions]
        return reduce(Value.__and__, sorted(tests, key=lambda test: (test.type.lanes, test.depth)))

    def _active(self) -> Value | None:
        return both(self.guard, self.lanes.mask() if self.lanes else None)

    def _any_active(self) -> Value | None:
        """The first lane always exists, so only a guard can switch them all off."""
        active = self.guard if self.guard is None or self.guard.type.lanes == 1 else self._active()
        return None if active is None else active.any()

    def _look_up(self, lookup: Lookup) -> Value:
        if lookup not in self.known:
            index, length = self(lookup.value).to(I64), self.kernel.size(lookup.length)
            if lookup.value.dtype.kind == "i":
                index = (index < 0).select(index + length, index)
            outside = index.to(U64) >= length.to(U64)
            active = self._active() if outside.type.lanes > 1 else self._any_active()
            self.kernel.fail((outside if active is None else outside & active).any(), lookup.fault)
            self.known[lookup] = index
        return self.known[lookup]

    # Memory

    def load(self, x: Load, *, stable: bool = True) -> Value:
        (position,), pointer, lanes = x.indices, self.kernel.pointer(x.storage), self.lanes
        # A read by a lookup has to stay behind the lookup's check.
        stable = stable and not lookups_in(position)
        stride = stride_along(position, lanes.loop) if lanes else 0
        if lanes is None or stride == 0:
            at = pointer + self.size(position, first_lane=True)
            return self._or_spare(at, self._any_active()).load(stable=stable)
        is_uniform = self.guard is None or self.guard.type.lanes == 1
        if stride == 1:
            at = pointer + self.size(position, first_lane=True)
            if is_uniform:
                return self._or_spare(at, self.guard).load(
                    0, lanes.width, lanes.mask(), stable=stable
                )
            return at.load(0, lanes.width, self._active(), stable=stable)
        if stride == -1:
            backwards, mask = range(lanes.width - 1, -1, -1), self._active()
            mask = None if mask is None else mask.splat(lanes.width).shuffle(backwards)
            at = pointer + self.size(position, first_lane=True)
            return at.load(1 - lanes.width, lanes.width, mask, stable=stable).shuffle(backwards)
        if isinstance(stride, int) and 1 < stride <= SHORT and is_uniform:
            return self._every(
                stride, pointer + self.size(position, first_lane=True), lanes, stable
            )
        return pointer.load(self.size(position), mask=self._active(), stable=stable)

    def _or_spare(self, at: Pointer, exists: Value | None) -> Pointer:
        if exists is None:
            return at
        return exists.select(at.address, self.kernel.spare).points_to(at.element)

    def _every(self, stride: int, at: Pointer, lanes: Lanes, stable: bool) -> Value:
        """Reads whole vectors and picks from them, which beats a gather at short strides."""
        width, result = lanes.width, None
        count = self.kernel.integer(width) if lanes.count is None else lanes.count
        for part in range((width - 1) * stride // width + 1):
            is_whole = lanes.count is None and (part + 1) * width <= (width - 1) * stride + 1
            left = (count - 1) * stride + (1 - part * width)
            mask = both(self.guard, None if is_whole else lanes.mask(count=left))
            chunk = at.load(part * width, width, mask, stable=stable)
            places = [divmod(lane * stride, width) for lane in range(width)]
            picks = [width + i if p == part else lane for lane, (p, i) in enumerate(places)]
            result = (chunk if result is None else result).shuffle(picks, chunk)
        assert result is not None
        return result

    def store(self, target: Expression, value: Value) -> None:
        assert isinstance(target, Load)
        (position,), pointer = target.indices, self.kernel.pointer(target.storage)
        value = elements.encode(value, target.dtype)
        if self.lanes is None:
            pointer.store(self.size(position), value)
        else:
            at = self.size(position, first_lane=stride_along(position, self.lanes.loop) == 1)
            pointer.store(at, value.splat(self.lanes.width), self.lanes.mask())

    # Reductions

    def _inside(self, point: Point, lanes: Lanes | None) -> Evaluator:
        return Evaluator(self.kernel, {**self.point, **point}, lanes, self.guard, self.certain)

    def _step(self, x: Reduction, total: Value) -> Value:
        (term,) = x.operands
        is_product = isinstance(term, Apply) and term.operation == "multiply"
        if x.operation == "add" and is_product and is_float(x.dtype):
            return self(term.operands[0]).multiply_add(self(term.operands[1]), total)
        return arithmetic.apply(x.operation, x.dtype, total, self(term))

    def _reduce(self, x: Reduction) -> Value:
        start = start_of(self.kernel, x.operation, x.dtype)
        if any(loop.extent == 0 for loop in x.loops):
            return start
        borders = {c: at for c in _conditions(x) if (at := self._at_worst(c, x)) is not None}
        if not borders:
            return self._accumulate(x, start)
        # Most windows lie wholly inside their array, and need no test for each element.
        is_inside = self.condition([*borders.values()])
        total = self.kernel.variable(start.splat(self.lanes.width if self.lanes else 1))
        for holds, certain in ((is_inside, frozenset(borders)), (~is_inside, self.certain)):
            with self.kernel.when(holds):
                total.value = replace(self, certain=certain, known={})._accumulate(x, start)
        return total.value

    def _at_worst(self, condition: Size, x: Reduction) -> Size | None:
        """A condition that implies this one throughout the reduction, in all lanes."""
        atom = sizes.as_atom(condition)
        if not isinstance(atom, Operation) or atom.name != "<=" or lookups_in(condition):
            return None
        excess = atom.operands[0] - atom.operands[1]
        if self.lanes and self.lanes.loop in sizes.symbols(excess):
            return None
        for loop in x.loops:
            slope = stride_along(excess, loop)
            if slope is None or not (sizes.known(slope >= 0) or sizes.known(slope <= 0)):
                return None
            excess = sizes.substitute(excess, {loop: (loop.extent - 1) * (slope >= 0)})
        return excess <= 0

    def _accumulate(self, x: Reduction, start: Value) -> Value:
        extents = [loop.extent for loop in x.loops]
        if self.lanes is None and x.loops:
            return self._reduce_across(x, start)
        # The last few short loops are written out, each step of the others on a sum of its own.
        first = len(extents)
        while first and type(extents[first - 1]) is int:
            if sizes.product(extents[first - 1 :]) not in range(_UNROLLED + 1):
                break
            first -= 1
        total = self.kernel.variable(start.splat(self.lanes.width if self.lanes else 1))
        with self.kernel.nest(x.loops[:first], {}) as outer:
            if first:
                self._inside(outer, self.lanes)._prefetch(x, x.loops[first - 1])
            is_split = 0 < first < len(extents)
            part = start if is_split else total.value
            for index in product(*(range(sizes.estimate(n)) for n in extents[first:])):
                point: Point = dict(
                    zip(x.loops[first:], map(self.kernel.integer, index), strict=True)
                )
                part = self._inside({**outer, **point}, self.lanes)._step(x, part)
            total.value = (
                arithmetic.apply(x.operation, x.dtype, total.value, part) if is_split else part
            )
        return total.value

    def _prefetch(self, x: Reduction, loop: Counter) -> None:
        """The hardware does not foresee a long walk down the columns of a wide array."""
        if self.lanes is None or sizes.known(loop.extent < 32) or loop is not x.loops[-1]:
            return
        for load in walk(x):
            if isinstance(load, Load) and not lookups_in(position := load.indices[0]):
                stride = stride_along(position, loop)
                is_wide = stride is not None and not sizes.known(stride <= 2 * self.lanes.width)
                if is_wide and stride is not None and stride_along(position, self.lanes.loop) == 1:
                    ahead = self.size(position + 16 * stride, first_lane=True)
                    for line in range(0, self.lanes.width, 64 // load.dtype.itemsize):
                        self.kernel.pointer(load.storage).prefetch(ahead + line)

    def _reduce_across(self, x: Reduction, start: Value) -> Value:
        """Vectors run along the reduction. Several sums at once hide each addition's latency."""
        kernel, (*outer, last) = self.kernel, x.loops
        width = fitted_width(natural_width(kernel, x), last)
        is_short = sizes.known(last.extent < 4 * width) or weight(x) > 12
        wide = width if is_short else min(4 * width, 64)
        totals = {n: kernel.variable(start.splat(n)) for n in (wide, width)}

        def fold(value: Value, lanes: int) -> Value:
            while (half := value.type.lanes // 2) >= lanes:
                low, high = value.shuffle(range(half)), value.shuffle(range(half, 2 * half))
                value = arithmetic.apply(x.operation, x.dtype, low, high)
            return value

        with kernel.nest(outer, {}) as point:

            def add(at: Value, lanes: Lanes) -> None:
                total, mask = totals[lanes.width], lanes.mask()
                new = self._inside({**point, last: at}, lanes)._step(x, total.value)
                total.value = new if mask is None else mask.select(new, total.value)

            stop = kernel.size(last.extent)
            if wide == width:
                kernel.vectors(last, None, width, add, is_long=weight(x) > 12)
            else:
                middle = kernel.size(last.extent // wide * wide)
                with kernel.loop(middle, step=wide) as at:
                    add(at, Lanes(last, wide))
                if last.extent % wide != 0:
                    kernel.vectors(last, (middle, stop), width, add, is_long=True)
        value = totals[width].value
        if wide != width and last.extent % wide != 0:
            value = arithmetic.apply(x.operation, x.dtype, fold(totals[wide].value, width), value)
        elif wide != width:
            value = totals[wide].value
        return fold(value, 1)


def _conditions(x: Reduction) -> list[Size]:
    return [c for inner in walk(x) if isinstance(inner, Guarded) for c in inner.indices]


def start_of(kernel: Kernel, operation: str, dtype: DType) -> Value:
    start = identity(operation, dtype)
    return elements.literal(kernel, np.array(bool(start) if dtype == BOOL else start, dtype))


def fitted_width(width: int, loop: Counter) -> int:
    """No wider than a short loop needs."""
    while width > 2 and sizes.known(loop.extent <= width // 2):
        width //= 2
    return width
