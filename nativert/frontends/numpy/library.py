"""Stand-ins for the functions and classes of NumPy, SciPy and the standard library.

Their code is not traced. Each is translated, or known to be pure, or refused when it is called.
"""

from __future__ import annotations

import contextlib
import dataclasses
import operator
import sys
import warnings
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from nativert.frontends.numpy import lifting, objects, trees
from nativert.frontends.numpy.conversion import Outside, python_type, read
from nativert.frontends.numpy.functions import special
from nativert.frontends.numpy.numbers import Length, Live, Number
from nativert.frontends.numpy.places import held
from nativert.frontends.numpy.recording import refuse
from nativert.frontends.numpy.symbolic import TABLE, Symbolic, call, name_of, traced
from nativert.frontends.numpy.tensor import Tensor
from nativert.ir.dtypes import FLOAT64

_PURE_MODULES = frozenset(
    """abc bisect builtins collections contextlib copy enum fractions functools heapq itertools
    nativert numbers operator re string types typing""".split()  # noqa: SIM905
)
_IMPURE = frozenset(
    """breakpoint compile dir eval exec globals id input open print datetime64 fromfile fromregex
    genfromtxt get_printoptions geterr info load loadtxt memmap open_memmap printoptions save
    savetxt savez savez_compressed set_printoptions setbufsize seterr seterrcall show_config
    """.split()  # noqa: SIM905
)
_INDEXED = (np.r_, np.c_, np.s_, np.index_exp, np.mgrid, np.ogrid)


def is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def _package(value: Any) -> str:
    name = value.__globals__.get("__name__") if type(value) is FunctionType else value.__module__
    return str(name).partition(".")[0]


def owns(value: Any) -> bool:
    """Whether this is a library's own function or class, and not one made for the user."""
    kind = type(value)
    if kind in (np.ufunc, type(np.sum)) or any(value is known for known in _INDEXED):
        return True
    if kind is BuiltinFunctionType:
        return isinstance(value.__self__, ModuleType | None)
    if kind is not FunctionType and not isinstance(value, type):
        return False
    package = _package(value)
    if package == "scipy" and special.find(value):
        return True
    if kind is FunctionType and (
        "<locals>" in value.__code__.co_qualname
        or (package in _PURE_MODULES and "." in value.__code__.co_qualname)
    ):
        return False
    return package in ("numpy", "nativert") or is_standard(package)


def stand_in(value: Any) -> Any:
    if value in _SUBSTITUTES:
        return Library(value, _SUBSTITUTES[value])
    if value in TABLE:
        return Library(value, partial(call, value))
    if (translation := special.find(value)) is not None:
        return Library(value, partial(traced, name_of(value), translation))
    module = str(getattr(value, "__module__", None))
    package, name = module.lstrip("_").partition(".")[0], getattr(value, "__name__", "")
    if package == "math":
        return Library(value, partial(_math, value))
    if name in _IMPURE or module.startswith(("numpy.random", "numpy.ma", "numpy.testing")):
        return Library(value, partial(_refuse, value))
    if package in _PURE_MODULES:
        return Library(value, value) if value in (list, dict, tuple) else value
    if isinstance(value, type) and issubclass(value, np.number | np.bool):
        return Library(value, partial(_scalar, value))
    return Library(value, partial(_now if package == "numpy" else _refuse, value))


class Library(Outside):
    """Calls ``translation`` in place of ``value``, and otherwise passes for it."""

    def __init__(self, value: Any, translation: Callable[..., Any]) -> None:
        self.__place__, self.__kind__ = held(value), type(value)
        self._value, self._translation = value, translation

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._translation(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        value = self._value
        if name == "dtype" and isinstance(value, type):  # so that NumPy takes it as one
            return np.dtype(value)
        found = getattr(value, name)
        if isinstance(value, np.ufunc) and callable(found):
            return partial(call, getattr(np.ufunc, name), value)
        return (
            found
            if not callable(found) or value in (list, dict, tuple, int, float)
            else stand_in(found)
        )

    def __getitem__(self, key: Any) -> Any:
        value, parts = self._value, key if isinstance(key, tuple) else (key,)
        if isinstance(value, type) or value is np.s_ or value is np.index_exp:
            return value[key]  # type: ignore[index]
        if value in (np.r_, np.c_) and not any(isinstance(part, slice | str) for part in parts):
            return call(np.hstack if value is np.r_ else np.column_stack, parts)
        return _now(value.__getitem__, key)

    def __eq__(self, other: object) -> Any:
        return self._value == (other._value if isinstance(other, Library) else other)

    def __hash__(self) -> int:
        return hash(self._value)

    def __or__(self, other: Any) -> Any:
        return self, other

    __ror__ = __or__

    def __repr__(self) -> str:
        return repr(self._value)


def _refuse(function: Any, /, *_: Any, **__: Any) -> Any:
    name = name_of(function)
    if "random" in name or name.endswith("default_rng"):
        refuse(
            f"{name} would give the same numbers in every call",
            "Pass them as an argument, or draw them in a function marked @nativert.op.",
        )
    refuse(
        f"{name} cannot be compiled: it is not NumPy arithmetic, and its result cannot be guarded"
    )


def real(value: Any) -> Any:
    """The real thing for a tree of stand-ins, under guards."""

    def leaf(item: Any) -> Any:
        if isinstance(item, slice):
            return slice(*map(leaf, (item.start, item.stop, item.step)))
        if isinstance(item, Library | objects.Class):
            return item.__place__.held  # type: ignore[union-attr]
        return item.concrete() if isinstance(item, Symbolic) else item

    return trees.mapped(value, leaf)


def _now(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A pure function with no translation runs while compiling, if its arguments are known."""
    given = trees.leaves((args, kwargs))
    if function in (np.finfo, np.iinfo, np.can_cast, np.iscomplexobj, np.isrealobj):
        args = tuple(np.zeros((), x.dtype)[()] if isinstance(x, Tensor) else x for x in args)
    elif any(isinstance(x, Tensor) and not x.is_decidable for x in given):
        refuse(f"{name_of(function)} cannot be compiled")

    def lifted(item: Any) -> Any:
        if not isinstance(item, np.ndarray):
            return item
        # Arguments are read-only here, so a view of one is too.
        return Tensor.new(read(item), is_read_only=not item.flags.writeable)

    return trees.mapped(function(*real(args), **real(kwargs)), lifted)


def _scalar(kind: type, value: Any = 0) -> Any:
    if not isinstance(value, Symbolic | Outside | list | tuple):
        return kind(value)
    result = traced(name_of(kind), read, value, np.dtype(kind))
    return Tensor.new(result, is_scalar=not result.ndim)


def _python_number(kind: type, /, *args: Any, **kwargs: Any) -> Any:
    value = args[0] if len(args) == 1 else None
    if isinstance(value, Live):
        return value.operate(kind, value)
    if isinstance(value, Length) and kind is not float:
        return value if kind is int else value.operate(operator.ne, value, 0)
    if isinstance(value, Symbolic):
        return call(np.ndarray.item, traced(kind.__name__, read, value, np.dtype(kind)))
    return kind(*args, **kwargs)


def _math(function: Any, /, *args: Any, **kwargs: Any) -> Any:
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


def kind_of(value: Any) -> type:
    """The class of what a value stands for."""
    if isinstance(value, Number | Tensor) and (kind := python_type(value)):
        return kind
    if isinstance(value, Tensor):
        return value.dtype.type if value.is_scalar else np.ndarray
    is_stand_in = isinstance(value, Outside) or hasattr(type(value), "__kind__")
    return value.__kind__ if is_stand_in else type(value)


def _type(*args: Any) -> Any:
    return lifting.lift(held(kind_of(args[0]))) if len(args) == 1 else type(*args)


def _length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Tensor) and value.ndim else len(value)


def _super(*args: Any) -> Any:
    if not args:
        frame = sys._getframe(2)
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    return objects.Parent(real(args[0]), args[1])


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


_SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    **{kind: partial(_python_number, kind) for kind in (int, float, bool)},
    **{function: partial(_extreme, function) for function in (min, max)},
    isinstance: lambda value, kinds: issubclass(kind_of(value), real(kinds)),
    issubclass: lambda kind, kinds: issubclass(real(kind), real(kinds)),
    callable: lambda value: any("__call__" in vars(k) for k in kind_of(value).__mro__),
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
