"""The pipeline from a traced graph to a Program."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from nativert.assembly import Assembly
from nativert.cache.folder import Folder
from nativert.ir.dtypes import Data
from nativert.ir.graph import Array, Graph, Weight
from nativert.passes import fusion
from nativert.passes.folding import realise
from nativert.passes.lowering import lower
from nativert.passes.precision import reduce_precision
from nativert.passes.scheduling import schedule
from nativert.passes.simplifying import simplify
from nativert_executor.native.target import current_target
from nativert_executor.program import Program


@dataclass(frozen=True)
class Compiled:
    """``graph`` is what the kernels compute, and ``nodes`` has its array for each tensor."""

    program: Program
    graph: Graph
    nodes: Mapping[int, Array]
    recipes: tuple[Array, ...]

    def weights(self, replaced: Mapping[Weight, Weight]) -> tuple[Data, ...]:
        """The Program's weights, folded and packed again from other parameters."""
        return realise(self.recipes, replaced)


def compile_graph(
    graph: Graph,
    *,
    fuse: bool = True,
    in_place: bool = True,
    precision: str = "float32",
    replaced: Mapping[Weight, Weight] = {},
    folder: Folder | None = None,
) -> Compiled:
    target = current_target()
    graph = simplify(reduce_precision(graph, precision))
    lowered = lower(graph, fusion.decide(graph.body, fuse=fuse), target)
    items = schedule(lowered.items, fuse=fuse, in_place=in_place)
    parts = Assembly(graph, lowered, items, target, in_place=in_place)
    program = replace(parts.program, weights=realise(parts.recipes, replaced, folder))
    return Compiled(program, graph, parts.nodes, tuple(parts.recipes))
