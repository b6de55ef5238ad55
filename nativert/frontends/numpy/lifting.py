"""Chooses the stand-in, and the guards, for each value that a traced function reaches."""

from __future__ import annotations

import builtins
import dis
import enum
import functools
import operator
import sys
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from types import BuiltinFunctionType, FunctionType, GenericAlias, MethodType, ModuleType, UnionType
from typing import Any

import numpy as np

from nativert.frontends.numpy import arrays, library, objects
from nativert.frontends.numpy.containers import Dict, List, Set
from nativert.frontends.numpy.conversion import Outside
from nativert.frontends.numpy.numbers import Live
from nativert.frontends.numpy.places import Place, applied, held
from nativert.frontends.numpy.recording import recording, refuse
from nativert.ir.dtypes import is_native

_BY_IDENTITY = (type(None), type(Ellipsis), type(NotImplemented), bool)
_BY_VALUE = (str, bytes, complex, range, np.str_, np.dtype)
_CACHED = type(functools.cache(len))
_IMPORT_NAME = dis.opmap["IMPORT_NAME"]


def lift(place: Place) -> Any:
    """What the traced function gets in place of the value there."""
    state = recording()
    if place not in state.lifted:
        state.lifted[place] = _lift(place, state.value(place))
    return state.lifted[place]


def _lift(place: Place, value: Any) -> Any:
    state, kind = recording(), type(value)
    is_annotation = kind.__module__ == "typing" or kind in (GenericAlias, UnionType)
    is_tag = _is_of_tags(kind)
    if kind in _BY_IDENTITY or is_annotation or is_tag:
        return state.same(place)
    if isinstance(value, type | ModuleType) or library.owns(value):
        state.same(place)
        return _fixed(place, value) if place.kind == "held" else lift(held(value, place.text))
    state.type_of(place)
    if kind in (int, float):
        is_live = state.call.history.varies(place, value) or (kind is float and place.is_argument)
        return Live(place) if is_live else state.equal(place)
    if isinstance(value, _BY_VALUE):
        return state.equal(place)
    if isinstance(value, np.generic) and is_native(value.dtype):
        return arrays.lift_scalar(place)
    if kind is slice:
        return slice(*(lift(place.attribute(name)) for name in ("start", "stop", "step")))
    if kind is tuple or objects.is_named_tuple(kind):
        items = [lift(place.item(i)) for i in range(state.equal(applied(len, place)))]
        return tuple(items) if kind is tuple else objects.named_tuple(kind)._make(items)
    if kind is MethodType and hasattr(type(value.__self__), "__nativert_lift__"):
        return _method(place)
    if kind is MethodType:
        return MethodType(
            lift(place.attribute("__func__", place.text)), lift(place.attribute("__self__"))
        )
    if kind is BuiltinFunctionType and value.__self__ is not None:
        return _method(place)
    if kind is functools.partial:
        function, args, keywords = (lift(place.attribute(n)) for n in ("func", "args", "keywords"))
        return functools.partial(function, *args, **keywords)
    if kind is _CACHED:
        return functools.partial(_cached, place)
    if id(value) in state.objects:
        first, stand_in = state.objects[id(value)]
        state.same(applied(operator.is_, place, first, text=f"{place.text} is {first.text}"))
        return stand_in
    state.objects[id(value)] = place, _mutable(place, value)
    return state.objects[id(value)][1]


def _method(place: Place) -> Any:
    """A bound method that is not traced itself, as the stand-in for its object has it."""
    name = recording().equal(place.attribute("__name__"))
    return getattr(lift(place.attribute("__self__")), name)


def _is_of_tags(kind: Any) -> bool:
    """Whether it is an enum with no code to trace and no data that could change."""
    if not isinstance(kind, enum.EnumMeta):
        return False
    own = (base for base in kind.__mro__ if not library.is_standard(base.__module__))
    members = (raw for base in own for name, raw in vars(base).items() if name[0] != "_")
    if any(isinstance(m, FunctionType | property | classmethod | staticmethod) for m in members):
        return False
    tags: list[Any] = list(kind.__members__.values())
    data = [x for tag in tags for name, x in vars(tag).items() if name != "__objclass__"]
    return all(isinstance(x, (int, float, *_BY_IDENTITY, *_BY_VALUE, enum.Enum)) for x in data)


def _fixed(place: Place, value: Any) -> Any:
    """For a module, a class or a library's function."""
    if isinstance(value, ModuleType):
        return objects.Instance(place, type(value))
    if isinstance(value, type) and issubclass(value, BaseException):
        _guard_class_data(value)
        return value
    if _is_of_tags(value):
        return value
    return library.stand_in(value) if library.owns(value) else objects.Class(place, type(value))


def _guard_class_data(kind: type) -> None:
    """An exception class must be the real one to be raised or caught, so its reads are not seen."""
    for base in (base for base in kind.__mro__ if not library.is_standard(base.__module__)):
        for name, raw in vars(base).items():
            if name.startswith("__") or hasattr(raw, "__get__"):
                continue
            if not isinstance(raw, Hashable):
                refuse(f"{base.__name__}.{name} could change unseen", "Move it out of that class.")
            recording().same(held(kind).attribute(name))


def _mutable(place: Place, value: Any) -> Any:
    kind = type(value)
    if hasattr(kind, "__nativert_lift__"):  # a model or an operator
        return value.__nativert_lift__(place)
    if kind in (np.ndarray, np.memmap):
        if is_native(value.dtype):
            return arrays.lift_array(place)
        recording().equal(place.attribute("dtype"))
    if kind in (list, deque):
        return List(place, lift)
    if kind in (set, frozenset):
        return Set(place, lift)
    if isinstance(value, Mapping) and library.is_standard(kind.__module__):
        return Dict(place, lift)
    return (objects.Function if kind is FunctionType else objects.Instance)(place, kind)


def _cached(place: Place, /, *args: Any, **kwargs: Any) -> Any:
    """A function under `functools.cache` gives what it gave before, so the guards ask it."""

    def operand(value: Any) -> Place:
        if isinstance(value, Outside) and value.__place__ is not None:
            return value.__place__
        value = library.real(value)
        return recording().call.cache_keys.setdefault((repr(value), value), held(value))

    try:
        operands = map(operand, (tuple(kwargs), *args, *kwargs.values()))
        return lift(applied(_with_keywords, place, *operands, text=f"{place.text}(...)"))
    except TypeError as error:
        refuse(f"{place.text} cannot be called with these arguments ({error})")


def _with_keywords(function: Callable[..., Any], names: tuple[str, ...], *values: Any) -> Any:
    """Calls with the last values as keywords."""
    count = len(values) - len(names)
    return function(*values[:count], **dict(zip(names, values[count:], strict=True)))


def builtin(name: str) -> Any:
    """Raises KeyError if there is none of this name."""
    value = vars(builtins)[name]
    return value if name == "__build_class__" else lift(held(value, name))


def import_module(*args: Any, **kwargs: Any) -> Any:
    """``__import__``, which libraries' C code also finds here while a traced frame is running."""
    module, caller = builtins.__import__(*args, **kwargs), sys._getframe(1)
    is_statement = caller.f_code.co_code[caller.f_lasti] == _IMPORT_NAME
    if not is_statement:
        return module
    name = module.__name__
    is_listed = sys.modules.get(name) is module
    return lift(held(sys.modules, "sys.modules").item(name, name) if is_listed else held(module))
