"""Notices Python effects in a branch or a loop, which would happen once whatever the data is."""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Iterator
from functools import partial
from types import BuiltinMethodType, CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from nativert.frontends.numpy.conversion import Outside
from nativert.frontends.numpy.recording import refuse

_HOLDERS = (tuple, list, set, deque, CellType, MethodType, BuiltinMethodType, partial)


def _contents(value: Any) -> list[Any]:
    """What a traced function's own object holds. The caller's objects refuse changes themselves."""
    if isinstance(value, Outside):
        return [vars(value)] if value.__place__ is None else []
    if isinstance(value, Iterator):
        refuse("a branch or a loop uses an iterator from outside it", "Index an array instead.")
    if isinstance(value, FunctionType):
        return [value.__closure__, value.__defaults__, value.__kwdefaults__]
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, SimpleNamespace) or "<locals>" in type(value).__qualname__:
        return [vars(value)] if hasattr(value, "__dict__") else gc.get_referents(value)
    return gc.get_referents(value) if isinstance(value, _HOLDERS) else []


class Snapshot:
    """The variables and containers that some values lead to, as they are now."""

    def __init__(self, *roots: Any) -> None:
        self._held: dict[int, tuple[Any, list[Any]]] = {}
        pending = list(roots)
        while pending:
            if id(value := pending.pop()) not in self._held:
                self._held[id(value)] = value, _contents(value)
                pending += self._held[id(value)][1]

    def require_unchanged(self) -> None:
        for value, before in self._held.values():
            if list(map(id, _contents(value))) != list(map(id, before)):
                what = "variable" if isinstance(value, CellType) else "container or an object"
                refuse(
                    f"a branch or a loop changes a {what} from outside it",
                    "Return the new value, carry it in the loop's state, or write into an array.",
                )
