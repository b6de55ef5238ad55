"""The one way from a request to a Program. The compiler is imported only when it gets here."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nativert.ir.dtypes import Data
from nativert.model.options import Options
from nativert.model.requests import Request
from nativert_executor import Program, UnsupportedError

if TYPE_CHECKING:
    from nativert.ir.graph import Weight


@dataclass(frozen=True)
class Recipe:
    """What is kept of a compilation beside the Program.

    ``weights`` makes the Program's weights again with some replaced, which must not include the
    ``baked`` ones. ``batched`` has the positions of the inputs along whose first axis requests may
    be merged, and is empty if they may not. A run of a pure Program has no effect but its outputs.
    """

    note: Any
    weights: Callable[[Mapping[Weight, Weight]], Sequence[Data]]
    baked: frozenset[Weight]
    batched: tuple[int, ...]
    is_pure: bool


def compile_request(
    request: Request, options: Options, replaced: Mapping[Weight, Weight]
) -> tuple[Program, Recipe, Sequence[Any]]:
    """The Program for a request, and the request's arguments for it."""
    from nativert.compiler import compile_graph

    traced = request.trace()
    graph, replaced = traced.graph, {**traced.replaced, **replaced}
    refuse_baked(graph.baked, replaced)
    batched: tuple[int, ...] = ()
    compiled = compile_graph(
        graph,
        fuse=options.fuse,
        in_place=options.in_place,
        precision=options.precision,
        replaced=replaced,
    )
    has_effect = any(node.primitive in ("draw", "host") for node in graph.body.walk())
    is_pure = not has_effect and not graph.written
    recipe = Recipe(traced.note, compiled.weights, graph.baked, batched, is_pure)
    return compiled.program, recipe, traced.arguments


def refuse_baked(baked: frozenset[Weight], replaced: Mapping[Weight, Weight]) -> None:
    """Raises if a graph was shaped by the old values of a weight that is being replaced."""
    if names := sorted(weight.name for weight in baked & replaced.keys()):
        raise UnsupportedError(
            f"the values of {', '.join(map(repr, names))} decide the graph's structure, so "
            "update_weights cannot change them. Save the new model, and load that."
        )
