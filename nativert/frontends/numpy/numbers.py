"""Python numbers that may change between calls without another compile."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from nativert.frontends.numpy.places import Place, applied
from nativert.frontends.numpy.recording import recording, refuse
from nativert.frontends.numpy.symbolic import TABLE, Symbolic, call
from nativert.ir import primitives, sizes, tracing
from nativert.ir.dtypes import DType
from nativert.ir.graph import Array
from nativert.ir.sizes import Size

_LONGEST_FORMULA = 50
"""Past this many steps, a float is worked out in the graph and an int is guarded by value."""


class Number(Symbolic):
    """Stands for an int or a float."""

    kind: type

    def array(self, dtype: DType) -> Array:
        raise NotImplementedError

    def size(self) -> Size:
        raise NotImplementedError

    def example(self) -> Any:
        """Its value in this call, with no guard."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self.concrete())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.kind, name):
            raise AttributeError(f"{self.kind.__name__!r} object has no attribute {name!r}")
        return getattr(self.concrete(), name)


class Live(Number):
    """A number that the guards fetch, or work out in Python, at the start of each call."""

    def __init__(self, place: Place) -> None:
        self.place, self.kind = place, recording().type_of(place)

    def concrete(self) -> Any:
        return recording().equal(self.place)

    def example(self) -> Any:
        return recording().value(self.place)

    def __bool__(self) -> bool:
        return bool(self.operate(bool, self))

    def operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        if all(type(x) in (Live, int, float, bool) for x in operands):
            place = applied(function, *(x.place if type(x) is Live else x for x in operands))
            # An error is raised again below, under guards, since the function may catch it.
            with suppress(ArithmeticError, ValueError):
                kind = type(recording().value(place))
                if kind is bool:
                    return recording().same(place)
                if kind in (int, float) and place.weight < _LONGEST_FORMULA:
                    return Live(place)
                if kind is float and function in TABLE:
                    return call(function, *operands)
            return function(*(x.concrete() if type(x) is Live else x for x in operands))
        return _on_sizes(function, operands)

    def array(self, dtype: DType) -> Array:
        node = recording().input(applied(np.array, self.place, dtype, text=self.place.text))
        recording().scalars.add(node)
        return node

    def size(self) -> Size:
        if self.kind is not int:
            raise TypeError("'float' object cannot be interpreted as an integer")
        if self.operate(operator.lt, self, 0):
            return -self.operate(operator.neg, self).size()  # type: ignore[no-any-return]
        if self.operate(operator.ge, self, sizes.LARGEST):
            return int(self.concrete())
        # A Program's symbols are the lengths of its inputs, so the number travels as one.
        place = applied(_of_length, self.place, text=self.place.text)
        recording().call.history.varies(place, -1, 0, 2)
        return recording().input(place).shape[0]


def _of_length(length: int) -> Any:
    return np.empty((length, 0), np.uint8)


class Length(Number):
    """An int that is a symbolic size."""

    kind = int

    def __init__(self, size: Size) -> None:
        self._size = size

    def concrete(self) -> int:
        if not tracing.can_guard(self._size):
            refuse(
                "Python needs the value of a size that depends on data",
                "Use nativert.cond or nativert.while_loop, or declare the operator's shape.",
            )
        return tracing.specialise(self._size)

    def example(self) -> Any:
        return sizes.hint(self._size)

    def __bool__(self) -> bool:
        return bool(self.operate(operator.ne, self, 0))

    def operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        return _on_sizes(function, operands)

    def array(self, dtype: DType) -> Array:
        if dtype.kind in "iu" and dtype.itemsize < 4 and tracing.can_guard(self._size):
            limits = np.iinfo(dtype)
            if not (
                tracing.guard(self._size >= limits.min) and tracing.guard(self._size <= limits.max)
            ):
                raise OverflowError(f"Python integer {self} out of bounds for {dtype}")
        return primitives.cast(primitives.constant(self._size), dtype=dtype)

    def size(self) -> Size:
        return self._size


def length(size: Size) -> Any:
    """A size as the traced function sees it."""
    return size if isinstance(size, int) else Length(size)


_EXACT: dict[Any, Callable[..., Size]] = {
    **{f: f for f in (operator.add, operator.sub, operator.mul, operator.neg)},
    operator.pos: lambda a: a,
    operator.abs: lambda a: sizes.maximum(a, -a),
    round: lambda a: a,
    min: sizes.minimum,
    max: sizes.maximum,
}


def _on_sizes(function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    """Integer arithmetic stays symbolic, comparisons are guarded, and the rest joins the graph."""
    if not all(isinstance(x, Symbolic | int | float | np.generic | np.ndarray) for x in operands):
        return NotImplemented
    if not all(isinstance(x, int) or (isinstance(x, Number) and x.kind is int) for x in operands):
        return call(function, *operands)
    values = [x.size() if isinstance(x, Number) else int(x) for x in operands]
    first, last = values[0], values[-1]
    if all(isinstance(value, int) for value in values):
        return function(*values)
    if function in _EXACT:
        return length(_EXACT[function](*values))
    if function is operator.pow and isinstance(last, int) and 0 <= last <= 4:
        return length(sizes.product([first] * last))
    if function in (operator.floordiv, operator.mod) and tracing.can_guard(last):
        if tracing.guard(last > 0):
            return length(function(first, last))
    elif tracing.can_guard(*values):
        if function in (operator.eq, operator.ne):
            return tracing.guard_equal(first, last) == (function is operator.eq)
        if function in (operator.lt, operator.le, operator.gt, operator.ge):
            return tracing.guard(function(first, last))
    is_real = function is operator.truediv and tracing.can_guard(last)
    if not tracing.can_guard(*values) or (is_real and not tracing.guard(sizes.equal(last, 0))):
        return call(function, *operands)
    return function(*map(tracing.specialise, values))
