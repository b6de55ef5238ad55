"""`op` and `constant`: what a jitted function leaves to Python, and what it may bake in."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from nativert.frontends.numpy import arrays, hosts
from nativert.frontends.numpy.conversion import Outside
from nativert.frontends.numpy.places import Place
from nativert.frontends.numpy.recording import MARK, is_recording, native, recording, refuse
from nativert.frontends.numpy.symbolic import call, traced
from nativert.ir.dtypes import Data


def constant(array: ArrayLike) -> Data:
    """A frozen copy of an array. A jitted function treats it as a weight: folded and packed once.

    It is an ordinary read-only array, so plain NumPy code can use it too.
    """
    if is_recording():
        copy = call(np.array, array, order="C")
        copy.is_read_only = True
        return copy  # type: ignore[no-any-return]
    values = np.asarray(array)
    if values.dtype.hasobject:
        raise TypeError(
            f"constant takes an array of numbers; got {type(array).__name__} of objects"
        )
    return arrays.frozen(native(values))


class Operator:
    """A Python function that a jitted function calls at run time. See `op`."""

    def __init__(self, function: Any, declared: hosts.Declaration | None) -> None:
        if isinstance(function, Outside) and function.__place__ is not None:
            function = recording().same(function.__place__)
        elif MARK in getattr(function, "__globals__", ()):
            refuse("an operator is defined inside a jitted function", "Define it outside.")
        if not callable(function):
            raise TypeError(f"op takes a function; got {function!r}")
        if declared is None and _gives_nothing(function):
            declared = hosts.Declaration([], [], writes_out=False)
        functools.update_wrapper(self, function, updated=())
        self._function, self._declared = function, declared
        self._name = getattr(function, "__name__", "an operator")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        declared = self._declared
        if is_recording():
            return traced(self._name, hosts.call, self._function, declared, args, kwargs)
        if declared is None or not declared.writes_out or "out" in kwargs:
            return self._function(*args, **kwargs)
        types, has_several = declared.types(args, kwargs)
        made = tuple(np.empty(shape, dtype) for shape, dtype in types)
        out = made if has_several else made[0]
        returned = self._function(*args, **kwargs, out=out)
        return _after(returned, out) if hosts.is_async(self._function) else out

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __nativert_lift__(self, place: Place) -> Any:
        return recording().same(place)


def _gives_nothing(function: Any) -> bool:
    """An operator that is only for its effects need not be run to learn its result."""
    return getattr(function, "__annotations__", {}).get("return", ...) in (None, "None")


async def _after(work: Any, result: Any) -> Any:
    await work
    return result


@overload
def op(
    function: Callable[..., Any], /, *, shape: Any = ..., dtype: Any = ..., out: bool = ...
) -> Operator: ...
@overload
def op(
    *, shape: Any = ..., dtype: Any = ..., out: bool = ...
) -> Callable[[Callable[..., Any]], Operator]: ...
def op(
    function: Callable[..., Any] | None = None,
    /,
    *,
    shape: Any = None,
    dtype: Any = None,
    out: bool = False,
) -> Any:
    """Marks a function, which may be async, to be run in Python each time a jitted one calls it.

    It gets read-only arrays that are valid until it returns. Used bare, it is first run while
    compiling, which fixes the structure, dtypes and ranks of its result but not the lengths. That
    run can be an extra one, so declare an operator whose effects must happen exactly once. One
    that is annotated ``-> None`` counts as declared.

    Args:
        shape: The result's shape, with None for a length known only afterwards; or a list of
            shapes for a tuple of results; or a function of the operator's arguments that gives one.
        dtype: The result's dtype, or a list of them, or a function as for ``shape``.
        out: Whether the function fills planned memory, given as ``out=``, instead of returning.
    """
    if (shape is None) != (dtype is None) or (out and shape is None):
        raise TypeError("an operator declares both shape and dtype, and must do so to use out")
    declared = None if shape is None else hosts.Declaration(shape, dtype, out)
    if function is None:
        return functools.partial(Operator, declared=declared)
    return Operator(function, declared)
