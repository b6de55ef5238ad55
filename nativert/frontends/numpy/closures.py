"""Runs a Python function's own code with stand-ins for its globals, closure and defaults."""

from __future__ import annotations

import dis
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import pairwise
from types import CellType, CodeType, FunctionType
from typing import Any

from nativert.frontends.numpy import lifting
from nativert.frontends.numpy.containers import refuse_change
from nativert.frontends.numpy.places import Place, applied, held
from nativert.frontends.numpy.recording import MARK, recording, refuse


def substituted(place: Place) -> Callable[..., Any]:
    """A copy of the function at a place."""
    state = recording()
    code = state.same(place.attribute("__code__"))
    _inspect(code)
    cells = [CellType() for _ in code.co_freevars]
    for index, (name, cell) in enumerate(zip(code.co_freevars, cells, strict=True)):
        contents = place.attribute("__closure__").item(index).attribute("cell_contents", name)
        with suppress(ValueError):  # the variable has no value yet
            state.value(contents)
            cell.cell_contents = value = lifting.lift(contents)
            state.afterwards.append(partial(_require_unchanged, name, cell, value))
    namespace = _namespace(held(state.same(place.attribute("__globals__")), "globals()"))
    defaults = lifting.lift(place.attribute("__defaults__"))
    function = FunctionType(code, namespace, code.co_name, defaults, tuple(cells))
    if code.co_kwonlyargcount:
        function.__kwdefaults__ = dict(lifting.lift(place.attribute("__kwdefaults__")) or {})
    return function


def _require_unchanged(name: str, cell: CellType, value: Any) -> None:
    if cell.cell_contents is not value:
        refuse_change(f"the nonlocal variable {name}")


def _inspect(code: CodeType) -> None:
    """``is`` and class patterns cannot be intercepted, so their presence is looked for."""
    steps = list(dis.get_instructions(code))
    if any(step.opname == "MATCH_CLASS" for step in steps):
        refuse(f"{code.co_name} has a `case` that names a class", "Use isinstance.")
    if any(step.opname == "IS_OP" for step in steps):
        recording().compares_identity = True
        if any(a.argval == "dtype" and b.argval == "type" for a, b in pairwise(steps)):
            refuse(
                f"{code.co_name} may compare a dtype's type with `is`", "Compare dtypes with ==."
            )
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            _inspect(inner)


class _Globals(dict[str, Any]):
    """Python looks here, as among its built-ins, for each global that a function reads."""

    def __init__(self, place: Place) -> None:
        super().__init__(__import__=lifting.import_module)
        self._place = place

    def __missing__(self, name: str) -> Any:
        if name in self._place.held:
            return lifting.lift(self._place.item(name, name))
        recording().same(applied(operator.contains, self._place, name))
        return lifting.builtin(name)


def _namespace(place: Place) -> dict[str, Any]:
    state = recording()
    if place not in state.namespaces:
        fallback = _Globals(place)
        fixed = {name: place.held.get(name) for name in ("__name__", "__package__", "__spec__")}
        fixed |= {MARK: True, "__builtins__": fallback}
        namespace = state.namespaces[place] = dict(fixed)

        def require_unchanged() -> None:
            for name in namespace.keys() - fixed.keys():
                if name not in place.held or namespace[name] is not fallback[name]:
                    refuse_change(f"the global variable {name}")

        state.afterwards.append(require_unchanged)
    return state.namespaces[place]
