"""Traces one call of a function, and gives its graph with all that a later call must satisfy."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from nativert.frontends.numpy import arrays, lifting, trees
from nativert.frontends.numpy.conversion import Outside, python_type, read
from nativert.frontends.numpy.numbers import Live
from nativert.frontends.numpy.places import ARGS, KWARGS, OUTPUTS, Check, Place, applied, held
from nativert.frontends.numpy.recording import Call, Recording, Retry, active, recording, refuse
from nativert.frontends.numpy.symbolic import Symbolic
from nativert.frontends.numpy.tensor import Tensor
from nativert.ir import tracing
from nativert.ir.graph import Array, Graph

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, np.generic, np.dtype, Enum)


@dataclass(frozen=True)
class Capture:
    """``inputs`` are the places of the graph's parameters. ``result`` makes what is returned."""

    graph: Graph
    checks: tuple[Check, ...]
    inputs: tuple[Place, ...]
    result: Place


def capture(function: Callable[..., Any], names: tuple[str, ...], call: Call) -> Capture:
    """``names`` has those of the function's positional parameters, for messages."""
    passes: list[tuple[Recording, Place]] = []

    def body(*parameters: Array) -> dict[str, Array]:
        state = Recording(call, dict(zip(call.inputs, parameters, strict=True)))
        token = active.set(state)
        try:
            outputs, result = _outputs(_run(function, names))
            _finish(state)
        except Exception as error:
            if state.failure is None or state.failure is error:
                raise
            raise state.failure from None
        finally:
            active.reset(token)
        if len(state.parameters) > len(parameters):
            raise Retry
        passes.append((state, result))
        return outputs

    while True:
        with suppress(Retry):
            graph = tracing.trace(body, list(call.inputs.values()))
            state, result = passes[-1]
            return Capture(graph, tuple(state.checks), tuple(call.inputs), result)


def _run(function: Callable[..., Any], names: tuple[str, ...]) -> Any:
    state = recording()
    if state.same(applied(_errors_raise, text="whether np.errstate raises")):
        refuse(
            "np.errstate is set to raise, and compiled code cannot report floating-point errors",
            "Call the function outside that block, and test its result with np.isfinite.",
        )
    count = state.equal(applied(len, ARGS, text="the number of positional arguments"))
    keys = state.equal(applied(tuple, KWARGS, text="the tuple of keywords"))
    args = [lifting.lift(ARGS.item(i, names[i] if i < len(names) else "")) for i in range(count)]
    kwargs = {key: lifting.lift(KWARGS.item(key, key)) for key in keys}
    return lifting.lift(held(function))(*args, **kwargs)


def _error_variable() -> contextvars.ContextVar[Any]:
    """NumPy keeps its error modes in a context variable, which is far quicker to read."""
    context = contextvars.Context()
    context.run(np.seterr, all="ignore")
    (variable,) = context
    return variable


_error_modes = _error_variable().get


def _errors_raise() -> bool:
    return _error_modes(None) is not None and "raise" in np.geterr().values()


def _outputs(returned: Any) -> tuple[dict[str, Array], Place]:
    outputs: dict[str, Array] = {}
    names = {id(leaf): name for name, leaf in reversed(trees.named(returned, _place_of).items())}
    places: dict[int, Place] = {}

    def leaf(value: Any) -> Place:
        if (place := _place_of(value)) is not None:
            return place
        if isinstance(value, _PLAIN):
            return held(value)
        if not isinstance(value, Symbolic):
            refuse(
                f"a {type(value).__name__} cannot be returned",
                "Return arrays, numbers and text, in tuples, lists, dicts or dataclasses.",
            )
        if id(value) not in places:
            place = OUTPUTS.item(len(outputs))
            outputs[names[id(value)]] = read(value)
            if python_type(value):
                place = applied(np.ndarray.item, place)
            elif getattr(value, "is_scalar", False):
                place = place.item(())
            places[id(value)] = place
        return places[id(value)]

    def build(node: trees.Node, *children: Place) -> Place:
        return applied(_pack if node.kind is tuple else node.build, *children)

    return outputs, trees.mapped(returned, leaf, build, _place_of)


def _pack(*items: Any) -> tuple[Any, ...]:
    return items


def _place_of(value: Any) -> Place | None:
    """Where the caller already has this very value."""
    if isinstance(value, Outside):
        return value.__place__
    return value.place if isinstance(value, Live | Tensor) else None


def _finish(state: Recording) -> None:
    for check in state.afterwards:
        check()
    if state.failure is not None:
        raise state.failure
    arrays.write_back()
    if state.compares_identity:
        places = [place for place, _ in state.objects.values()]
        state.same(applied(_are_distinct, *places, text="whether its objects are distinct"))


def _are_distinct(*objects: Any) -> bool:
    return len(set(map(id, objects))) == len(objects)
