"""The one way from a request to a Program. The compiler is imported only when it gets here."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nativert.ir.dtypes import Data
from nativert.model.options import Options
from nativert.model.requests import Request, Traced
from nativert_executor import Program, UnsupportedError

if TYPE_CHECKING:
    from nativert.cache.folder import Folder
    from nativert.compiler import Compiled
    from nativert.ir.graph import Graph, Weight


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
    is_cached: bool = False


def compile_request(
    request: Request,
    options: Options,
    replaced: Mapping[Weight, Weight],
    *,
    must_batch: bool,
    folder: Folder | None = None,
) -> tuple[Program, Recipe, Sequence[Any]]:
    """The Program for a request, and the request's arguments for it."""
    traced = request.trace()
    graph = traced.graph
    batched = prove_rows(graph, insist=must_batch) if options.max_batch > 1 else ()
    compiled = compile_traced(traced, options, replaced, folder)
    has_effect = any(node.primitive in ("draw", "host") for node in graph.body.walk())
    is_pure = not has_effect and not graph.written
    recipe = Recipe(traced.note, compiled.weights, graph.baked, batched, is_pure)
    return compiled.program, recipe, traced.arguments


def compile_traced(
    traced: Traced,
    options: Options,
    replaced: Mapping[Weight, Weight],
    folder: Folder | None = None,
) -> Compiled:
    """All that the compiler gives, for those who look inside it."""
    from nativert.compiler import compile_graph

    replaced = {**traced.replaced, **replaced}
    refuse_baked(traced.graph.baked, replaced)
    return compile_graph(
        traced.graph,
        fuse=options.fuse,
        in_place=options.in_place,
        precision=options.precision,
        replaced=replaced,
        folder=folder,
    )


def prove_rows(graph: Graph, *, insist: bool) -> tuple[int, ...]:
    """The inputs that carry the batch. Without a proof it gives none, or if it insists, raises."""
    from nativert.model import rows

    try:
        return rows.batched_inputs(graph)
    except rows.MixedRowsError as reason:
        if insist and not any(x.size == 0 for x in graph.body.parameters):
            raise cannot_batch(str(reason)) from None
        return ()


def cannot_batch(reason: str) -> UnsupportedError:
    """The refusal of ``max_batch``."""
    return UnsupportedError(
        f"max_batch needs a model whose rows are independent, but {reason}. "
        "Merging requests could change their answers, so leave max_batch out."
    )


def refuse_baked(baked: frozenset[Weight], replaced: Mapping[Weight, Weight]) -> None:
    """Raises if a graph was shaped by the old values of a weight that is being changed."""
    both = baked & replaced.keys()
    if names := sorted(w.name for w in both if w.read().tobytes() != replaced[w].read().tobytes()):
        raise UnsupportedError(
            f"the values of {', '.join(map(repr, names))} decide the graph's structure, so "
            "update_weights cannot change them. Save the new model, and load that."
        )
