"""Stand-ins for the functions and classes of NumPy, SciPy and the standard library.

Their code is not traced. Each is translated, or known to be pure, or refused when it is called.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from nativert.frontends.numpy import objects, substitutes, trees
from nativert.frontends.numpy.conversion import Outside, read
from nativert.frontends.numpy.functions import special
from nativert.frontends.numpy.places import held
from nativert.frontends.numpy.recording import refuse
from nativert.frontends.numpy.symbolic import TABLE, Symbolic, call, name_of, traced
from nativert.frontends.numpy.tensor import Tensor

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
        # Some extension modules bind their functions to a record, of which they are no method.
        bound = value.__self__
        return isinstance(bound, ModuleType | None) or not hasattr(bound, value.__name__)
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
    if value in substitutes.SUBSTITUTES:
        return Library(value, substitutes.SUBSTITUTES[value])
    if value in TABLE:
        return Library(value, partial(call, value))
    if (translation := special.find(value)) is not None:
        return Library(value, partial(traced, name_of(value), translation))
    module = str(getattr(value, "__module__", None))
    package, name = module.lstrip("_").partition(".")[0], getattr(value, "__name__", "")
    if package == "math":
        return Library(value, partial(substitutes.of_math, value))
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
        if value in (np.r_, np.c_) and not any(isinstance(part, str) for part in parts):
            parts = tuple(_now(np.r_.__getitem__, x) if type(x) is slice else x for x in parts)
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
    if function in (np.finfo, np.iinfo, np.can_cast, np.iscomplexobj, np.isrealobj):
        args = tuple(np.zeros((), x.dtype)[()] if isinstance(x, Tensor) else x for x in args)
    tensors = [x for x in trees.leaves((args, kwargs)) if isinstance(x, Tensor)]
    if not all(x.is_decidable for x in tensors):
        refuse(f"{name_of(function)} cannot be compiled")
    arrays = [x for x in tensors if not x.is_scalar]

    def lifted(item: Any) -> Any:
        if not isinstance(item, np.ndarray):
            # Such an object, as `np.nditer` is, would miss later writes to the arrays.
            if arrays and not (item is None or np.isscalar(item) or isinstance(item, np.dtype)):
                refuse(f"{name_of(function)} cannot be compiled")
            return item
        result = Tensor.new(read(item))
        if not item.flags.writeable:  # arguments are read-only here, so this may be a view of one
            for array in arrays:
                result.memory.may_be(array.memory)
        return result

    return trees.mapped(function(*real(args), **real(kwargs)), lifted)


def _scalar(kind: type, value: Any = 0) -> Any:
    if not isinstance(value, Symbolic | Outside | list | tuple):
        return kind(value)
    result = traced(name_of(kind), read, value, np.dtype(kind))
    return Tensor.new(result, is_scalar=not result.ndim)
