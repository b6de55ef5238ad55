"""The table of adapters from ATen's operators to `nativert.ops`.

An adapter takes its first argument by position and the others by their names in the operator's
schema, so an overload that it was not written for does not fit it. Export leaves out arguments
that have their defaults. Tensors come as arrays, and symbolic integers as sizes.

Export records the type of every result, which is torch's own answer to promotion and autocast. An
adapter gets it if it has a parameter ``dtype``, and its results are always cast to it.
"""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Operands(enum.Enum):
    """What is done to the tensors among an adapter's arguments."""

    AS_GIVEN = enum.auto()
    PROMOTED = enum.auto()
    """They are cast to the result's type."""
    WIDENED = enum.auto()
    """The same, but half-precision floats are computed as float32, and bools as uint8."""
    VIEWED = enum.auto()
    """The first is passed as a `Mutable`, and the results are aliases of it."""


@dataclass(frozen=True)
class Adapter:
    """A function, and how it is to be called.

    ``updates`` names the arguments whose new values follow the results in training mode.
    """

    function: Callable[..., Any]
    operands: Operands
    updates: tuple[str, ...] = ()

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def takes(self, name: str) -> bool:
        return name in self.signature.parameters

    def takes_number(self, name: str) -> bool:
        """Whether a parameter is annotated `Operand`, so that it need not be made a size."""
        parameters = self.signature.parameters
        return "Operand" in str(
            (parameters.get(name) or next(iter(parameters.values()))).annotation
        )


REAL: dict[str, Adapter] = {}
"""By ``name.overload``, or by ``name`` for every overload that fits.

An operator outside ATen is ``namespace::name``.
"""

COMPLEX: dict[str, Adapter] = {}
"""Those that take the place of `REAL`'s where an argument or a result is complex."""


def aten(
    names: str,
    operands: Operands = Operands.AS_GIVEN,
    *,
    updates: tuple[str, ...] = (),
    table: dict[str, Adapter] = REAL,
) -> Callable[[_Function], _Function]:
    """Registers an adapter under each of the names, which are separated by spaces."""

    def register(function: _Function) -> _Function:
        for name in names.split():
            assert name not in table, name
            table[name] = Adapter(function, operands, updates)
        return function

    return register


PROMOTED, WIDENED, VIEWED = Operands.PROMOTED, Operands.WIDENED, Operands.VIEWED
