"""The loops of pointwise, reducing, scanning and scattering stages."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from nativert.ir import sizes
from nativert.ir.loops import (
    Counter,
    Guarded,
    Reduction,
    Scan,
    Scatter,
    Stage,
    Transform,
    stride_along,
    walk,
)
from nativert.kernels import arithmetic, elements
from nativert.kernels.evaluation import Evaluator, both
from nativert.kernels.kernel import Kernel, Lanes, Point, Range
from nativert.kernels.reducing import borders, down, start_of
from nativert.kernels.transforms import emit_transform
from nativert.passes.costs import weight
from nativert.passes.vectorising import SHORT
from nativert_executor.native.values import Value

_PLACES = 4


@contextmanager
def outer_loops(
    kernel: Kernel, stage: Stage, cut: int, flat: Range, stop: int
) -> Iterator[tuple[Point, Range | None]]:
    """Opens the loops before ``stop``, of which the first ``cut`` cover only a flat range.

    Gives the point, and the range left for the loop at ``stop`` if it is one of those.
    """
    with kernel.runs(stage.loops[:cut], flat) as (point, span):
        if cut > stop:
            yield point, span
        elif cut == 0:
            with kernel.nest(stage.loops[:stop], point) as inner:
                yield inner, None
        else:
            with (
                kernel.loop(span[1], span[0]) as at,
                kernel.nest(stage.loops[cut:stop], {**point, stage.loops[cut - 1]: at}) as inner,
            ):
                yield inner, None


def emit_nest(kernel: Kernel, stage: Stage, cut: int, flat: Range) -> None:
    body = _BODIES.get(type(stage), _store)
    lane = stage.lane
    if lane is None:
        with outer_loops(kernel, stage, cut, flat, len(stage.loops)) as (point, _):
            body(Evaluator(kernel, point), stage)
        return
    width = kernel.width(lane, *stage.values, *stage.targets)
    if lane is not stage.loops[-1]:
        body, width = _store_turned, min(width, 16)
    elif body is _store and any(isinstance(x, Reduction) for x in walk(*stage.values)):
        if cut < len(stage.loops) and _slides(stage):
            _emit_windows(kernel, stage, cut, flat, _unrolled(width, lane, (2,)))
            return
        width = _unrolled(width, lane, (4, 2))
    with outer_loops(kernel, stage, cut, flat, stage.loops.index(lane)) as (point, span):
        # One flat loop may be very long, and then repays a copy of its body that has no masks.
        is_flat = span is not None and len(stage.loops) == 1
        kernel.vectors(
            lane,
            span,
            width,
            lambda at, lanes: body(Evaluator(kernel, {**point, lane: at}, lanes), stage),
            is_long=(weight(*stage.values) > 12 and not is_flat) or body is _store_turned,
        )


def _unrolled(width: int, lane: Counter, factors: Sequence[int]) -> int:
    """Several registers share the index arithmetic of each step of a reduction."""
    for factor in factors:
        wide = factor * width
        if wide <= 64 and (lane.extent % wide == 0 or not sizes.known(lane.extent < 4 * wide)):
            return wide
    return width


def _slides(stage: Stage) -> bool:
    """Whether it has one reduction over a small window, at a row of places."""
    found = [x for x in walk(*stage.values) if isinstance(x, Reduction)]
    if len(found) != 1 or len(stage.loops) < 2 or sizes.known(stage.loops[-2].extent < _PLACES):
        return False
    is_small = sizes.product(loop.extent for loop in found[0].loops) in range(2, 128)
    is_guarded = any(found[0] in walk(x) for x in walk(*stage.values) if isinstance(x, Guarded))
    return is_small and not is_guarded and stage.loops[-2] in found[0].counters


def _emit_windows(kernel: Kernel, stage: Stage, cut: int, flat: Range, width: int) -> None:
    """Away from the borders, neighbouring windows go together and share their reads."""
    *_, along, lane = stage.loops
    places = [stage.rewritten({along: along.size + i}, stage.loops) for i in range(_PLACES)]
    windows = [next(x for x in walk(*s.values) if isinstance(x, Reduction)) for s in places]
    inner = {guard: test for x in windows for guard, test in borders(x, lane).items()}
    with outer_loops(kernel, stage, cut, flat, len(stage.loops) - 2) as (outer, span):
        start, stop = span or (kernel.integer(0), kernel.size(along.extent))
        at = kernel.variable(start)
        with kernel.forever():
            point = {**outer, along: at.value}
            with kernel.when(point[along] >= stop):
                kernel.leave()
            are_inside = point[along] + _PLACES <= stop
            if inner:
                are_inside &= Evaluator(kernel, point).condition([*dict.fromkeys(inner.values())])

            def several(channel: Value, lanes: Lanes) -> None:
                evaluate = Evaluator(
                    kernel, {**point, lane: channel}, lanes, None, frozenset(inner)
                )
                evaluate.known.update(zip(windows, down(evaluate, windows), strict=True))
                for place in places:
                    _store(evaluate, place)

            def one(channel: Value, lanes: Lanes) -> None:
                _store(Evaluator(kernel, {**point, lane: channel}, lanes), stage)

            for condition, body in ((are_inside, several), (~are_inside, one)):
                with kernel.when(condition):
                    kernel.vectors(lane, None, width, body, is_long=True)
            at.value = point[along] + are_inside.select(kernel.integer(_PLACES), 1)


def _store(evaluate: Evaluator, stage: Stage) -> None:
    for target, value in zip(stage.targets, [*map(evaluate, stage.values)], strict=True):
        evaluate.store(target, value)


def _scan(evaluate: Evaluator, stage: Scan) -> None:
    kernel, (value,), lanes = evaluate.kernel, stage.values, evaluate.lanes
    start = start_of(kernel, stage.operation, value.dtype)
    total = kernel.variable(start.splat(lanes.width if lanes else 1))
    with kernel.nest([stage.along], evaluate.point) as point:
        inside = Evaluator(kernel, point, lanes)
        total.value = arithmetic.apply(stage.operation, value.dtype, total.value, inside(value))
        inside.store(stage.targets[0], total.value)


def _scatter(evaluate: Evaluator, stage: Scatter) -> None:
    (target,), value = stage.writes, evaluate(stage.values[0])
    if stage.operation is not None:
        old = elements.decode(evaluate.load(target, stable=False), target.dtype)
        value = arithmetic.apply(stage.operation, target.dtype, old, value)
    evaluate.store(target, value)


_BODIES: dict[type[Stage], Callable[[Evaluator, Any], None]] = {
    Scan: _scan,
    Scatter: _scatter,
    Transform: emit_transform,
}


def _store_turned(evaluate: Evaluator, stage: Stage) -> None:
    """Computes vectors along the last loop but one, and turns them to store along the last."""
    kernel, lanes, last, (target,) = evaluate.kernel, evaluate.lanes, stage.loops[-1], stage.writes
    assert lanes is not None
    stride, width = stride_along(target.indices[0], lanes.loop), lanes.width
    assert stride is not None

    def column(at: Value) -> Value:
        value = Evaluator(kernel, {**evaluate.point, last: at}, lanes)(stage.values[0])
        return elements.encode(value, target.dtype).splat(width)

    first = Evaluator(kernel, {**evaluate.point, last: kernel.integer(0)}).size(target.indices[0])
    pointer = kernel.pointer(target.storage) + first
    if isinstance(stride, int) and stride == last.extent <= SHORT:
        columns = [column(kernel.integer(at)) for at in range(stride)]
        for part in range(stride):
            places = [divmod(part * width + lane, stride) for lane in range(width)]
            mixed = columns[0]
            for index, values in enumerate(columns):
                picks = [width + i if c == index else lane for lane, (i, c) in enumerate(places)]
                mixed = mixed.shuffle(picks, values)
            left = None if lanes.count is None else lanes.count * stride - part * width
            pointer.store(part * width, mixed, lanes.mask(count=left))
        return
    tile = kernel.array(pointer.element, width * width)

    def block(at: Value, columns: Lanes) -> None:
        with kernel.loop(width if columns.count is None else columns.count) as step:
            tile.store(step * width, column(at + step))
        rows = transposed([tile.load(row * width, width) for row in range(width)])
        for index, row in enumerate(rows):
            exists = None if lanes.count is None else lanes.count > index
            pointer.store(at + kernel.size(stride) * index, row, both(columns.mask(), exists))

    kernel.vectors(last, None, width, block, is_long=True)


def transposed(rows: list[Value]) -> list[Value]:
    """A square of vectors, by as many perfect shuffles as its side has bits."""
    side, half = len(rows), len(rows) // 2
    low, high = ([i // 2 + start + i % 2 * side for i in range(side)] for start in (0, half))

    def shuffled(rows: list[Value], _: int) -> list[Value]:
        return [
            rows[i].shuffle(picks, rows[i + half]) for i in range(half) for picks in (low, high)
        ]

    return reduce(shuffled, range(side.bit_length() - 1), rows)
