"""Python's built-in functions and others of the standard library, made to accept stand-ins."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nativert.frontends.numpy import library, lifting, objects
from nativert.frontends.numpy.conversion import kind_of, python_int, read
from nativert.frontends.numpy.numbers import Length, Live
from nativert.frontends.numpy.places import applied, held
from nativert.frontends.numpy.recording import refuse
from nativert.frontends.numpy.symbolic import TABLE, Symbolic, call, traced
from nativert.frontends.numpy.tensor import Tensor
from nativert.ir.dtypes import FLOAT64

_ARRAY_PROTOCOLS = ("__array__", "__array_interface__")


def _python_number(kind: type, /, *args: Any, **kwargs: Any) -> Any:
    value = args[0] if len(args) == 1 else None
    if isinstance(value, Live):
        return value.operate(kind, value)
    if isinstance(value, Length) and kind is not float:
        return value if kind is int else value.operate(operator.ne, value, 0)
    if isinstance(value, Symbolic) and kind is int:
        return traced("int", python_int, read(value))
    if isinstance(value, Symbolic):
        return call(np.ndarray.item, traced(kind.__name__, read, value, np.dtype(kind)))
    return kind(*args, **kwargs)


def of_math(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    name, symbols = function.__name__, [x for x in args if isinstance(x, Symbolic)]
    if symbols and all(type(x) in (Live, int, float) for x in args) and not kwargs:
        return symbols[0].operate(function, *args)
    ufunc = getattr(np, "float_power" if name == "pow" else name, None)
    is_alike = isinstance(ufunc, np.ufunc) and (ufunc.nin, ufunc.nout) == (len(args), 1)
    if not (symbols and is_alike and ufunc in TABLE) or name in ("remainder", "ldexp"):
        return function(*args, **kwargs)
    result = call(ufunc, *(read(x, FLOAT64) for x in args))
    return _python_number(int, result) if name in ("floor", "ceil", "trunc") else result.item()


def _extreme(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    values = list(args[0]) if len(args) == 1 else list(args)
    symbols = [x for x in values if isinstance(x, Symbolic)]
    if kwargs or len(values) < 2 or not symbols or any(getattr(x, "ndim", 0) for x in values):
        return function(values, **kwargs)
    return symbols[0].operate(function, *values)


def _type(*args: Any) -> Any:
    return lifting.lift(held(kind_of(args[0]))) if len(args) == 1 else type(*args)


def _getattr(value: Any, name: str, *default: Any) -> Any:
    """A stand-in has attributes of its own, such as ``read``, which the real value lacks."""
    if default and isinstance(value, Symbolic) and not hasattr(kind_of(value), name):
        return default[0]
    return getattr(value, name, *default)


def _hasattr(value: Any, name: str) -> bool:
    return hasattr(kind_of(value) if isinstance(value, Symbolic) else value, name)


def _truth(function: Any, reduction: Any, values: Any) -> Any:
    """`any` or `all`, which need not look at a vector's elements one at a time."""
    if isinstance(values, Tensor) and values.ndim == 1:
        return call(reduction, values).item()
    return function(values)


def _converted(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`np.asarray` or its kin. The guards convert a caller's object, such as a table, each time."""
    place = args[0].__place__ if args and type(args[0]) is objects.Instance else None
    if place is not None and any(hasattr(kind_of(args[0]), name) for name in _ARRAY_PROTOCOLS):
        array = lifting.lift(applied(np.asarray, place, text=f"np.asarray({place.text})"))
        args = array, *args[1:]
    return call(function, *args, **kwargs)


def _length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Tensor) and value.ndim else len(value)


def _super(*args: Any) -> Any:
    if not args:
        frame = sys._getframe(2)
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    return objects.Parent(library.real(args[0]), args[1])


def _errstate(**modes: Any) -> Any:
    if {"raise", "call", "print", "log"} & set(modes.values()):
        refuse(
            "compiled code cannot report floating-point errors",
            "Test the result with np.isfinite instead.",
        )
    return np.errstate(**modes)


def _catch_warnings(*, action: str = "ignore", category: type = Warning) -> Any:
    _filter_warnings(action)
    return contextlib.nullcontext()


def _filter_warnings(action: str, *_: Any, **__: Any) -> None:
    """Compiled code gives no warnings, so there is nothing to silence."""
    if action != "ignore":
        refuse("compiled code gives no warnings", "Test the result with np.isfinite instead.")


def _replace(instance: Any, /, **changes: Any) -> Any:
    kept = (f.name for f in dataclasses.fields(kind_of(instance)) if f.init)
    return _type(instance)(**{name: getattr(instance, name) for name in kept} | changes)


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    **{kind: partial(_python_number, kind) for kind in (int, float, bool)},
    **{function: partial(_extreme, function) for function in (min, max)},
    isinstance: lambda value, kinds: issubclass(kind_of(value), library.real(kinds)),
    issubclass: lambda kind, kinds: issubclass(library.real(kind), library.real(kinds)),
    callable: lambda value: any("__call__" in vars(k) for k in kind_of(value).__mro__),
    **{f: partial(_converted, f) for f in (np.array, np.asarray, np.ascontiguousarray)},
    any: partial(_truth, any, np.any),
    all: partial(_truth, all, np.all),
    getattr: _getattr,
    hasattr: _hasattr,
    type: _type,
    len: _length,
    round: round,
    super: _super,
    np.errstate: _errstate,
    warnings.catch_warnings: _catch_warnings,
    warnings.simplefilter: _filter_warnings,
    warnings.filterwarnings: _filter_warnings,
    dataclasses.replace: _replace,
}
TABLE[type] = _type
