"""The positions that sort booleans: those of one value, then the rest. This is how nonzero runs."""

from __future__ import annotations

from nativert.ir.loops import Sort
from nativert.kernels.evaluation import Evaluator
from nativert.kernels.kernel import Kernel, Lanes, Point
from nativert_executor.native.values import BOOL, Value


def sort_mask(kernel: Kernel, stage: Sort, point: Point) -> None:
    wanted, found = kernel.size(stage.rank.extent), kernel.variable(kernel.integer(0))
    # The loop over a vector's lanes ends unforeseeably, so vectors are as wide as they can be.
    width = min(4 * kernel.width(stage.along, stage.values[0]), 64)
    with kernel.loop(2) as turn, kernel.when(found.value < wanted):
        skipped = (turn + int(not stage.descending) & 1).to(BOOL)

        def scan(at: Value, lanes: Lanes) -> None:
            evaluate, mask = Evaluator(kernel, {**point, stage.along: at}, lanes), lanes.mask()
            chosen = evaluate(stage.values[0]).splat(width) ^ skipped
            with kernel.true_lanes(chosen if mask is None else chosen & mask) as lane:
                rank = found.value
                with kernel.when(rank >= wanted):
                    kernel.leave()
                Evaluator(kernel, {**point, stage.rank: rank}).store(stage.targets[0], at + lane)
                found.value = rank + 1

        kernel.vectors(stage.along, None, width, scan)
