"""Reshapes each stage's loops so that its reads are regular, and picks the loop for the vectors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nativert.ir import sizes
from nativert.ir.loops import (
    Counter,
    Expression,
    Load,
    Product,
    Reduction,
    Scan,
    Scatter,
    Stage,
    Substitution,
    lookups_in,
    stride_along,
    walk,
)
from nativert.ir.sizes import Operation, Size, Symbol
from nativert.passes.costs import instructions, typical

SHORT = 8
"""The longest stride, and the longest innermost loop, that shuffles can stand in for."""

_LANES = 16


def vectorise(stage: Stage) -> Stage:
    if isinstance(stage, Product):
        depth, values = _merged(stage.depth, stage.values[1:])
        return replace(stage.rewritten(values, stage.loops), depth=depth)
    if isinstance(stage, Scan | Scatter):
        is_dense = stage.loops and stride_along(stage.writes[0].indices[0], stage.loops[-1]) == 1
        return replace(stage, lane=stage.loops[-1]) if is_dense else stage
    if type(stage) is not Stage:
        return stage
    stage = _split(stage)
    loops, values = _merged(stage.loops, stage.values + stage.targets)
    stage = _merge_reductions(stage.rewritten(values, loops) if values else stage)
    return _with_lane(stage)


def _indices(values: Sequence[Expression]) -> Iterator[Size]:
    return (index for x in walk(*values) for index in x.indices)


def _split(stage: Stage) -> Stage:
    """Splits a loop that is divided by a factor of its extent, so that the division vanishes."""
    for index in _indices(stage.values):
        for atom in (atom for monomial in sizes.terms(index) for atom in monomial):
            if not (isinstance(atom, Operation) and atom.name == "//"):
                continue
            numerator, divisor = atom.operands
            for place, loop in enumerate(stage.loops):
                blocks = sizes.divide_exactly(loop.extent, divisor)
                if sizes.terms(numerator).get((loop,)) == 1 and blocks not in (None, 1):
                    outer, inner = Counter(blocks), Counter(divisor)
                    loops = (*stage.loops[:place], outer, inner, *stage.loops[place + 1 :])
                    return _split(stage.rewritten({loop: outer.size * divisor + inner.size}, loops))
    return stage


def _merged(
    loops: Sequence[Counter], values: Sequence[Expression]
) -> tuple[tuple[Counter, ...], dict[Symbol, Size]]:
    """Joins neighbouring loops that every index steps through as one."""
    indices, runs = set(_indices(values)), [[loop] for loop in loops[:1]]

    def continues(index: Size, outer: Counter, inner: Counter) -> bool:
        # A lookup's own indices are in the set, so here it counts as a constant.
        plain = sizes.substitute(index, {s: Symbol("j").size for s in lookups_in(index)})
        slow, fast = stride_along(plain, outer), stride_along(plain, inner)
        return fast is not None and slow == fast * inner.extent

    for loop in loops[1:]:
        if all(continues(index, runs[-1][-1], loop) for index in indices):
            runs[-1].append(loop)
        else:
            runs.append([loop])
    result, change = [], dict[Symbol, Size]()
    for run in runs:
        result.append(run[0] if len(run) == 1 else Counter(sizes.product(c.extent for c in run)))
        if len(run) > 1:
            change |= dict.fromkeys(run, 0) | {run[-1]: result[-1].size}
    return tuple(result), change


def _merge_reductions(stage: Stage) -> Stage:
    change: dict[Symbol, Size] = {}
    loops: dict[Expression, tuple[Counter, ...]] = {}
    for x in walk(*stage.values):
        if isinstance(x, Reduction):
            # The fastest loop goes innermost. The order is fixed here, so results repeat.
            largest = max(_loads(x), key=lambda load: len(load.counters), default=None)
            ordered = sorted(x.loops, key=lambda loop: -_pace(largest, loop))
            loops[x], values = _merged(ordered, x.operands)
            change |= values
    if not loops:
        return stage
    return replace(stage, values=tuple(map(Substitution(change, loops), stage.values)))


def _loads(x: Expression) -> list[Load]:
    return [inner for inner in walk(x) if isinstance(inner, Load)]


def _pace(load: Load | None, loop: Counter) -> int:
    stride = None if load is None else stride_along(load.indices[0], loop)
    return 2**62 if stride is None else abs(typical(stride))


def _access_cost(load: Expression, lane: Counter) -> float:
    stride = stride_along(load.indices[0], lane)
    if stride in (0, 1, -1):
        return 1
    return 2 * stride if isinstance(stride, int) and 0 < stride <= SHORT else 24


def _vector_cost(values: Sequence[Expression], lane: Counter | None) -> float:
    """Of one point of the stage's loops, or of one vector of them along ``lane``."""
    total, seen, stack = 0.0, set(), list(values)
    while stack:
        if (x := stack.pop()) in seen:
            continue
        seen.add(x)
        if not isinstance(x, Reduction):
            total += _access_cost(x, lane) if lane and isinstance(x, Load) else instructions(x)
            stack += x.operands
            continue
        steps = typical(sizes.product(loop.extent for loop in x.loops))
        if lane is None and x.loops:
            length = max(typical(x.loops[-1].extent), 1)
            vectors = steps / length * -(-length // _LANES)
            total += vectors * (_vector_cost(x.operands, x.loops[-1]) + 1) + 10
        else:
            total += steps * (_vector_cost(x.operands, lane) + 1)
    return total


def _with_lane(stage: Stage) -> Stage:
    best, choice = _vector_cost(stage.values, None) + 1, None
    target = stage.targets[0]
    can_turn = stage.loops and stride_along(target.indices[0], stage.loops[-1]) == 1
    for loop in reversed(stage.loops):
        is_last = loop is stage.loops[-1]
        if is_last or (can_turn and len(stage.targets) == 1):
            length, width = (max(typical(c.extent), 1) for c in (loop, stage.loops[-1]))
            store = _access_cost(target, loop) if is_last else 3 if width <= SHORT else 8
            cost = (_vector_cost(stage.values, loop) + store) * -(-length // _LANES) / length
            if cost < best and stride_along(target.indices[0], loop) is not None:
                best, choice = cost, loop
    if choice is None or choice is stage.loops[-1]:
        return replace(stage, lane=choice)
    others = [loop for loop in stage.loops[:-1] if loop is not choice]
    return replace(stage, loops=(*others, choice, stage.loops[-1]), lane=choice)
