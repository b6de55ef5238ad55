"""The loop that Loop, Scan and SequenceMap are all built on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from nativert import ops
from nativert.frontends.onnx import hosting, schemas, sizing
from nativert.frontends.onnx.values import Value
from nativert.ir import sizes, tracing
from nativert.ir.dtypes import INT64, DType
from nativert.ir.graph import Array, number
from nativert.ir.sizes import Shape, Size
from nativert_executor.errors import UnsupportedError

Step: TypeAlias = Callable[[Array, list[Value]], tuple[Array, Sequence[Value], Sequence[Value]]]
"""From the pass's number and the state: whether to go on, the next state, and values to stack."""


class ShapeVaries(Exception):
    """A value that was to be stacked may have another shape in each pass."""


@dataclass(frozen=True)
class _Rows:
    """Stacks values whose shape and number are known before the loop."""

    shape: Shape
    dtype: DType
    count: Size

    def start(self) -> list[Array]:
        return [ops.full((self.count, *self.shape), 0, self.dtype)]

    def add(self, held: list[Array], index: Array, value: Array) -> list[Array]:
        return [ops.scatter(held[0], [index], value)]

    def finish(self, held: list[Array], passes: Array) -> Array:
        return held[0]


@dataclass(frozen=True)
class _Growing:
    """Stacks values in a flat array that grows. A length of None is learnt inside the loop."""

    shape: tuple[Size | None, ...]
    dtype: DType

    def start(self) -> list[Array]:
        return [ops.full([0], 0, self.dtype), *[ops.constant(0)] * self.shape.count(None)]

    def add(self, held: list[Array], index: Array, value: Array) -> list[Array]:
        learnt = [n for n, own in zip(value.shape, self.shape, strict=True) if own is None]
        for before, length in zip(held[1:], learnt, strict=True):
            message = "a scan output changes its shape from one pass to the next"
            ops.check((index < 1) | ops.equal(before, length), message)
        return [ops.concat([held[0], ops.flatten(value)], 0), *map(ops.constant, learnt)]

    def finish(self, held: list[Array], passes: Array) -> Array:
        count, learnt = ops.measure(passes), map(ops.measure, held[1:])
        return ops.reshape(
            held[0], [count, *(next(learnt) if n is None else n for n in self.shape)]
        )


def iterate(
    step: Step,
    state: Sequence[Value],
    limit: Size | Array | None,
    begin: Array,
    *,
    stacks: bool,
    strict: bool = False,
) -> tuple[list[Value], list[Array]]:
    """Runs ``step`` at most ``limit`` times, if ``begin``. Gives the last state and the stacks.

    Stacked values must keep their shapes. Each pass checks that, unless ``strict`` proves it.
    """
    types = [schemas.type_of(value) for value in state]
    carried = [hosting.boxed(value) for value in state]
    last_types = types

    def advance(index: Array, arrays: Sequence[Array]) -> tuple[Array, list[Array], list[Array]]:
        nonlocal last_types
        go, after, stacked = step(index, list(map(hosting.unboxed, arrays, types)))
        if not all(isinstance(value, Array) for value in stacked):
            raise UnsupportedError(tracing.located("only numeric tensors can be scan outputs"))
        last_types = [schemas.type_of(value) for value in after]
        return go, list(map(hosting.boxed, after)), list(map(hosting.boxed, stacked))

    def allowed(go: Array, index: Array) -> Array:
        return go if limit is None else go & (index < limit)

    def share(arrays: Sequence[Array]) -> list[list[Array]]:
        remaining = iter(arrays[len(carried) :])
        return [[next(remaining) for _ in start] for start in starts]

    def body(_: Array, index: Array, *arrays: Array) -> list[Array]:
        go, after, stacked = advance(index, arrays[: len(carried)])
        for stack, held, value in zip(collectors, share(arrays), stacked, strict=True):
            if strict and value.shape != stack.shape:
                raise ShapeVaries
            after += stack.add(held, index, value)
        return [allowed(go, index + 1), index + 1, *after]

    collectors = _collectors(advance, carried, limit, begin) if stacks else []
    starts, zero = [stack.start() for stack in collectors], ops.constant(0)
    first = [allowed(begin, zero), zero, *carried, *(x for start in starts for x in start)]
    _, passes, *final = ops.repeat(body, first)
    stacked = [s.finish(held, passes) for s, held in zip(collectors, share(final), strict=True)]
    return list(map(hosting.unboxed, final, last_types)), stacked


def _collectors(
    advance: Callable[[Array, Sequence[Array]], tuple[Array, list[Array], list[Array]]],
    carried: Sequence[Array],
    limit: Size | Array | None,
    begin: Array,
) -> list[_Rows | _Growing]:
    """Traces one pass and throws it away, to learn what there will be to stack."""
    with tracing.nested() as block:
        index = tracing.parameter("pass", (), INT64)
        arrays = [tracing.parameter("state", x.shape, x.dtype) for x in carried]
        go, _, stacked = advance(index, arrays)
    inner = {
        symbol
        for node in block.walk()
        for symbol in (node.attributes.get("symbol"), *node.attributes.get("symbols", ()))
    }
    count = None
    if limit is not None and number(go) is True:
        count = sizing.natural(sizing.elements(ops.where(begin, ops.maximum(limit, 0), 0))[0])
    collectors: list[_Rows | _Growing] = []
    for x in stacked:
        shape = tuple(n if inner.isdisjoint(sizes.symbols(n)) else None for n in x.shape)
        if count is None or None in shape:
            collectors.append(_Growing(shape, x.dtype))
        else:
            collectors.append(_Rows(x.shape, x.dtype, count))
    return collectors
