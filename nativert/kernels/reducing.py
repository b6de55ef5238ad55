"""Emits reductions: with vectors along the reduction, or with one result in each lane."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from nativert.ir import sizes
from nativert.ir.dtypes import BOOL, DType, identity, is_float
from nativert.ir.loops import (
    Apply,
    Counter,
    Guarded,
    Load,
    Reduction,
    lookups_in,
    stride_along,
    walk,
)
from nativert.ir.sizes import Operation, Size
from nativert.kernels import arithmetic, elements
from nativert.kernels.kernel import Kernel, Lanes, Point
from nativert.passes.costs import weight
from nativert_executor.native.values import Value

if TYPE_CHECKING:
    from nativert.kernels.evaluation import Evaluator

_UNROLLED = 9
"""The last loops of a reduction are written out, up to this many points."""

_RUN = 32


def start_of(kernel: Kernel, operation: str, dtype: DType) -> Value:
    start = identity(operation, dtype)
    return elements.literal(kernel, np.array(bool(start) if dtype == BOOL else start, dtype))


def reduce(evaluate: Evaluator, x: Reduction) -> Value:
    if any(loop.extent == 0 for loop in x.loops):
        return start_of(evaluate.kernel, x.operation, x.dtype)
    kernel, lanes = evaluate.kernel, evaluate.lanes
    is_short = sizes.known(sizes.product(loop.extent for loop in x.loops) < 128)
    inner = {} if is_short else borders(x, lanes.loop if lanes else None)
    if not inner:
        return _reduce(evaluate, x)
    # Guards are slow, and in most of the blocks of a long reduction they all hold.
    are_inside = evaluate.condition([*dict.fromkeys(inner.values())])
    result = kernel.variable(
        start_of(kernel, x.operation, x.dtype).splat(lanes.width if lanes else 1)
    )
    for condition, certain in ((are_inside, frozenset(inner)), (~are_inside, frozenset[Size]())):
        with kernel.when(condition):
            result.value = _reduce(replace(evaluate, certain=evaluate.certain | certain), x)
    return result.value


def _reduce(evaluate: Evaluator, x: Reduction) -> Value:
    return _across(evaluate, x) if evaluate.lanes is None and x.loops else down(evaluate, [x])[0]


def borders(x: Reduction, lane: Counter | None) -> dict[Size, Size]:
    """For each guard that it can, a condition that implies it throughout the reduction."""
    found = {}
    for guard in (c for inner in walk(x) if isinstance(inner, Guarded) for c in inner.indices):
        atom = sizes.as_atom(guard)
        if not isinstance(atom, Operation) or atom.name != "<=" or lookups_in(guard):
            continue
        excess = atom.operands[0] - atom.operands[1]
        slopes = {loop: stride_along(excess, loop) for loop in x.loops}
        if lane not in sizes.symbols(guard) and all(type(n) is int for n in slopes.values()):
            worst = {loop: (loop.extent - 1) * (slope >= 0) for loop, slope in slopes.items()}  # type: ignore[operator]
            found[guard] = sizes.substitute(excess, dict(worst.items())) <= 0
    return found


def _step(evaluate: Evaluator, x: Reduction, total: Value) -> Value:
    (term,) = x.operands
    is_product = isinstance(term, Apply) and term.operation == "multiply"
    if x.operation == "add" and is_product and is_float(x.dtype):
        return evaluate(term.operands[0]).multiply_add(evaluate(term.operands[1]), total)
    return arithmetic.apply(x.operation, x.dtype, total, evaluate(term))


def _inside(evaluate: Evaluator, point: Point, lanes: Lanes | None) -> Evaluator:
    return replace(evaluate, point={**evaluate.point, **point}, lanes=lanes, known={})


def down(evaluate: Evaluator, reductions: Sequence[Reduction]) -> list[Value]:
    """Each lane has its own result. The reductions are alike, and go through their loops as one.

    Their steps go in short runs that each start a result of their own. That shortens the chain of
    additions, and keeps rounding errors from piling up.
    """
    kernel, lanes, x = evaluate.kernel, evaluate.lanes, reductions[0]
    first = len(x.loops)
    while first and sizes.product(c.extent for c in x.loops[first - 1 :]) in range(_UNROLLED + 1):
        first -= 1
    start = start_of(kernel, x.operation, x.dtype).splat(lanes.width if lanes else 1)
    if not first:
        return _written_out(evaluate, reductions, x.loops, start)
    totals = [kernel.variable(start) for _ in reductions]

    def add(parts: Sequence[Value]) -> None:
        for total, part in zip(totals, parts, strict=True):
            total.value = arithmetic.apply(x.operation, x.dtype, total.value, part)

    with kernel.nest(x.loops[: min(first, len(x.loops) - 1)], {}) as point:
        inside = _inside(evaluate, point, lanes)
        if first < len(x.loops):
            add(_written_out(inside, reductions, x.loops[first:], start))
        else:
            length = kernel.extent(x.loops[-1])
            run = _RUN if x.operation == "add" and is_float(x.dtype) else sizes.LARGEST
            with kernel.loop(length, step=run) as at:
                is_whole = sizes.known(x.loops[-1].extent <= run)
                stop = length if is_whole else (at + run).minimum(length)
                add(_looped(inside, reductions, at, stop, start))
    return [total.value for total in totals]


def _written_out(
    evaluate: Evaluator, reductions: Sequence[Reduction], loops: Sequence[Counter], start: Value
) -> list[Value]:
    parts = [start] * len(reductions)
    for index in product(*(range(sizes.estimate(loop.extent)) for loop in loops)):
        point: Point = dict(zip(loops, map(evaluate.kernel.integer, index), strict=True))
        inside = _inside(evaluate, point, evaluate.lanes)
        parts = [_step(inside, *pair) for pair in zip(reductions, parts, strict=True)]
    return parts


def _looped(
    evaluate: Evaluator,
    reductions: Sequence[Reduction],
    first: Value,
    stop: Value | int,
    start: Value,
) -> list[Value]:
    """Over a range of the last loop."""
    kernel = evaluate.kernel
    parts = [kernel.variable(start) for _ in reductions]
    with kernel.loop(stop, first) as at:
        inside = _inside(evaluate, {reductions[0].loops[-1]: at}, evaluate.lanes)
        _prefetch(inside, reductions[0])
        for x, part in zip(reductions, parts, strict=True):
            part.value = _step(inside, x, part.value)
    return [part.value for part in parts]


def _prefetch(evaluate: Evaluator, x: Reduction) -> None:
    """The hardware does not foresee a long walk down the columns of a wide array."""
    lanes, loop = evaluate.lanes, x.loops[-1]
    if lanes is None or sizes.known(loop.extent < 32):
        return
    for load in walk(x):
        if isinstance(load, Load) and not lookups_in(position := load.indices[0]):
            stride = stride_along(position, loop)
            if stride is None or sizes.known(stride <= 2 * lanes.width):
                continue
            if stride_along(position, lanes.loop) == 1:
                ahead = evaluate.size(position + 16 * stride, first_lane=True)
                for line in range(0, lanes.width, 64 // load.dtype.itemsize):
                    evaluate.kernel.pointer(load.storage).prefetch(ahead + line)


def _across(evaluate: Evaluator, x: Reduction) -> Value:
    """Vectors run along the reduction. Several sums at once hide each addition's latency."""
    kernel, (*outer, last), is_long = evaluate.kernel, x.loops, weight(x) > 12
    width = kernel.width(last, x)
    wide = width if is_long or sizes.known(last.extent < 4 * width) else min(4 * width, 64)
    start = start_of(kernel, x.operation, x.dtype)
    totals = {n: kernel.variable(start.splat(n)) for n in (wide, width)}

    def fold(value: Value, lanes: int) -> Value:
        while (half := value.type.lanes // 2) >= lanes:
            low, high = value.shuffle(range(half)), value.shuffle(range(half, 2 * half))
            value = arithmetic.apply(x.operation, x.dtype, low, high)
        return value

    with kernel.nest(outer, {}) as point:

        def add(at: Value, lanes: Lanes) -> None:
            total, mask = totals[lanes.width], lanes.mask()
            new = _step(_inside(evaluate, {**point, last: at}, lanes), x, total.value)
            total.value = new if mask is None else mask.select(new, total.value)

        if wide == width:
            kernel.vectors(last, None, width, add, is_long=is_long)
        else:
            middle = kernel.size(last.extent // wide * wide)
            with kernel.loop(middle, step=wide) as at:
                add(at, Lanes(last, wide))
            if last.extent % wide != 0:
                kernel.vectors(last, (middle, kernel.size(last.extent)), width, add, is_long=True)
    value = fold(totals[wide].value, width)
    if wide != width and last.extent % wide != 0:
        value = arithmetic.apply(x.operation, x.dtype, value, totals[width].value)
    return fold(value, 1)
