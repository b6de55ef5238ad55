"""Rough running times. They steer choices between equally right kernels, and nothing else."""

from __future__ import annotations

from nativert.ir import sizes
from nativert.ir.loops import (
    Apply,
    Expression,
    Load,
    Product,
    Reduction,
    Sort,
    Stage,
    Transform,
    walk,
)
from nativert.ir.scalars import SCALARS
from nativert.ir.sizes import Size


def typical(size: Size) -> int:
    """A size for symbols that are not tiny: a Program compiled for one row also serves many."""
    return sizes.evaluate(size, lambda symbol: max(symbol.hint or 0, 256))


def instructions(x: Expression) -> int:
    """For one vector of ``x`` itself, without its operands."""
    if isinstance(x, Apply):
        return SCALARS[x.operation].cost if x.operation in SCALARS else 1
    return 2 if isinstance(x, Load) else 0


def weight(*values: Expression) -> int:
    """The instructions of some expressions, with the body of a reduction counted once."""
    return sum(map(instructions, walk(*values)))


def volume(stage: Stage) -> Size:
    return sizes.product(loop.extent for loop in stage.loops)


def picoseconds(stage: Stage) -> Size:
    """On one core."""
    if isinstance(stage, Product):
        depth = sizes.product(loop.extent for loop in stage.depth)
        # Reading the right factor takes as long as multiplying a few more rows by it.
        matrices = sizes.product(loop.extent for loop in stage.loops if loop is not stage.loops[-2])
        return (volume(stage) + 3 * matrices) * (10 * depth + 8 * weight(stage.values[0]) + 20)
    if isinstance(stage, Transform):
        points = sizes.product(loop.extent for loop in stage.inputs)
        return volume(stage) * points * (80 + 4 * weight(*stage.values[:2]))
    each: Size = 8 * weight(*stage.values) + 30
    for x in walk(*stage.values):
        if isinstance(x, Reduction):
            each += sizes.product(loop.extent for loop in x.loops) * (8 * weight(x) + 8) + 500
    if (along := getattr(stage, "along", None)) is not None:
        each = along.extent * (2000 if isinstance(stage, Sort) else 600)
    return volume(stage) * each
