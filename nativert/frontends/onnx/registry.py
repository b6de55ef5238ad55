"""The table of ONNX operators that are translated to `nativert.ops`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Declined(Exception):
    """Raised by an operator, with the reason, to leave a case to a function body or a host step."""


@dataclass(frozen=True)
class Operator:
    """The translation of one operator, from opset ``since`` until a later one replaces it."""

    function: Callable[..., Any]
    since: int
    any_value: bool
    native: bool

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


OPERATORS: dict[tuple[str, str], list[Operator]] = {}
"""By domain and name, the newest first."""


def onnx_op(
    *names: str, since: int = 1, domain: str = "", any_value: bool = False, native: bool = True
) -> Callable[[_Function], _Function]:
    """Registers a function that returns a node's output, or a tuple of its outputs.

    Inputs come by position, with None for those left out. Attributes come by keyword, as int,
    float, str, Array (a tensor), Body (a graph), or a tuple of those; a node with an attribute that
    the function does not name is declined. Three more keywords are passed if they are named:
    ``output_count``, ``op_type`` and ``opset``. Surplus results are dropped.

    Inputs are numeric arrays, unless ``any_value`` also admits sequences and opaque values.
    An operator that always makes a host step says ``native=False``.
    """

    def register(function: _Function) -> _Function:
        for name in names:
            versions = OPERATORS.setdefault((domain, name), [])
            assert all(other.since != since for other in versions), f"{name} is registered twice"
            versions.append(Operator(function, since, any_value, native))
            versions.sort(key=lambda operator: -operator.since)
        return function

    return register


def find(domain: str, name: str, opset: int) -> Operator | None:
    """The translation that holds in an opset."""
    return next((op for op in OPERATORS.get((domain, name), ()) if op.since <= opset), None)
