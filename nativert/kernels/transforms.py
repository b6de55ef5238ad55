"""Multiplies a small tile by a constant matrix along each axis, with vectors along the channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import reduce
from itertools import product

from nativert.ir.loops import Matrix, Sum, Transform, walk
from nativert.ir.sizes import Symbol
from nativert.kernels.evaluation import Evaluator
from nativert_executor.native.values import F32, Value


def emit_transform(evaluate: Evaluator, stage: Transform) -> None:
    kernel, lanes = evaluate.kernel, evaluate.lanes
    assert lanes is not None
    epilogue, source, *direct = stage.values

    def at(loops: Sequence[Symbol], index: Sequence[int]) -> Evaluator:
        inside = dict(zip(loops, map(kernel.integer, index), strict=True))
        return Evaluator(kernel, {**evaluate.point, **inside}, lanes)

    def transformed(prefix: tuple[int, ...]) -> list[Value]:
        """Inner axes first, so that each line is used as soon as it is loaded."""
        if len(prefix) == len(stage.matrices):
            return [at(stage.inputs, prefix)(source).splat(lanes.width)]
        matrix = stage.matrices[len(prefix)]
        lines = [transformed((*prefix, i)) for i in range(len(matrix[0]))]
        columns = [_applied(matrix, column) for column in zip(*lines, strict=True)]
        return [value for row in zip(*columns, strict=True) for value in row]

    results = transformed(())
    if not direct:
        indices = product(*(range(len(matrix)) for matrix in stage.matrices))
        for index, value in zip(indices, results, strict=True):
            at(stage.outputs, index).store(stage.targets[0], value)
        return
    tile = kernel.array(F32, len(results) * lanes.width)
    for number, value in enumerate(results):
        tile.store(number * lanes.width, value)
    is_spoilt = _is_not_finite(reduce(Value.__add__, results)).any()
    with kernel.nest(stage.outputs, evaluate.point) as point, ExitStack() as stack:
        inside, place = Evaluator(kernel, point, lanes), kernel.integer(0)
        for loop, matrix in zip(stage.outputs, stage.matrices, strict=True):
            place = place * len(matrix) + point[loop]
        if stage.conditions:
            stack.enter_context(kernel.when(inside.condition(stage.conditions)))
        total = kernel.variable(tile.load(place * lanes.width, lanes.width))
        with kernel.when(is_spoilt):
            exact = Evaluator(kernel, point, lanes)(direct[0])
            total.value = _is_not_finite(total.value).select(exact, total.value)
        inside.known[next(x for x in walk(epilogue) if isinstance(x, Sum))] = total.value
        inside.store(stage.targets[0], inside(epilogue))


def _is_not_finite(x: Value) -> Value:
    return ~(x.apply("fabs") < math.inf)


def _applied(matrix: Matrix, values: Sequence[Value]) -> list[Value]:
    """Opposite points give rows, or columns, that differ only in sign, and so share their sums."""
    if len(matrix) < len(values):
        pairs = range(1, len(values) - 1, 2)
        even, odd = [*values], [*values]
        for i in pairs:
            even[i], odd[i] = values[i] + values[i + 1], values[i] - values[i + 1]
        return [
            _combined(
                [0 if i - 1 in pairs else c for i, c in enumerate(row)], odd if power % 2 else even
            )
            for power, row in enumerate(matrix)
        ]
    results = []
    for row in matrix:
        halves = [[c if i % 2 == parity else 0 for i, c in enumerate(row)] for parity in (0, 1)]
        parts = []
        for half in filter(any, halves):
            sign = math.copysign(1, [c for c in half if c][-1])
            parts.append((sign, _combined([c * sign for c in half], values)))
        results.append(_combined(*zip(*parts, strict=True)))
    return results


def _combined(factors: Sequence[float], values: Sequence[Value]) -> Value:
    terms = sorted(
        ((c, v) for c, v in zip(factors, values, strict=True) if c), key=lambda t: t[0] != 1
    )
    total = terms[0][1] * terms[0][0]
    for factor, value in terms[1:]:
        if abs(factor) == 1:
            total = total + value if factor > 0 else total - value
        else:
            total = value.multiply_add(factor, total)
    return total
