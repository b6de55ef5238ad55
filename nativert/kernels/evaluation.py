"""Emits the code of an expression, for one point of its loops or for a vector of points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from nativert.ir.dtypes import INT64
from nativert.ir.loops import (
    Apply,
    Constant,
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
from nativert.ir.sizes import Size, Symbol
from nativert.kernels import arithmetic, elements, reducing
from nativert.kernels.kernel import Kernel, Lanes, Point
from nativert.passes.vectorising import SHORT
from nativert_executor.native.values import I64, U64, Pointer, Value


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
        return reducing.reduce(self, x)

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
        if isinstance(stride, int) and 1 < stride <= SHORT:
            return self._every(
                stride, pointer + self.size(position, first_lane=True), lanes, stable
            )
        if stride is None and not any(isinstance(y, Load) for y in walk(x) if y is not x):
            return self._run_or_gather(pointer, self.size(position), lanes)
        return pointer.load(self.size(position), mask=self._active(), stable=stable)

    def _run_or_gather(self, pointer: Pointer, positions: Value, lanes: Lanes) -> Value:
        """Positions that reflect, clamp or wrap are consecutive, except near a border."""
        kernel, active = self.kernel, self._active()
        first = positions.lane(0)
        strays = positions.differs(first + kernel.vector(I64, range(lanes.width)))
        is_scattered = (strays if active is None else strays & active).any()
        result = kernel.variable(kernel.constant(pointer.element * lanes.width, 0))
        with kernel.when(is_scattered):
            result.value = pointer.load(positions, mask=active)
        with kernel.when(~is_scattered):
            result.value = pointer.load(first, lanes.width, active)
        return result.value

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
            guard = self.guard
            if guard is not None and guard.type.lanes > 1:
                owners = (divmod(part * width + lane, stride) for lane in range(width))
                spread = [width if between else owner for owner, between in owners]
                guard = guard.shuffle([min(i, width) for i in spread], guard.like(0))
            mask = both(guard, None if is_whole else lanes.mask(count=left))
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
