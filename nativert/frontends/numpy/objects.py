"""Stand-ins for modules, classes, instances and Python functions.

They follow Python's own rules for finding an attribute. What they find is lifted in its turn, so
methods and properties are traced, and data is guarded.
"""

from __future__ import annotations

import inspect
import operator
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from nativert.frontends.numpy import closures, lifting
from nativert.frontends.numpy.containers import Dict, List, refuse_change
from nativert.frontends.numpy.conversion import Outside
from nativert.frontends.numpy.places import Place, applied, held
from nativert.frontends.numpy.recording import is_asked_by_user, recording, refuse
from nativert.frontends.numpy.symbolic import ARITHMETIC, COMPARISONS, UNARY, Symbolic

_MISSING = object()
_OWN = ("__place__", "__kind__")


def _owner(kinds: tuple[type, ...], name: str) -> type | None:
    return next((kind for kind in kinds if name in vars(kind)), None)


def _own_fields(instance: Any) -> dict[str, Any]:
    return object.__getattribute__(instance, "__dict__")  # type: ignore[no-any-return]


def _unguardable(what: str, *_: Any, **__: Any) -> Any:
    refuse(
        f"{what} cannot be compiled: it is not NumPy arithmetic, and its result cannot be guarded"
    )


def _member(kind: type, name: str, instance: Any = None, after: type | None = None) -> Any:
    """A class's attribute as an instance of it sees it, or as the class does. May be `_MISSING`."""
    kinds = kind.__mro__[kind.__mro__.index(after) + 1 :] if after else kind.__mro__
    owner = _owner(kinds, name)
    if owner is None:
        recording().same(applied(hasattr, held(kind), name))
        return _MISSING
    raw, place = vars(owner)[name], held(owner if after else kind).attribute(name)
    outside = None if instance is None else instance.__place__
    if isinstance(raw, classmethod):
        return MethodType(lifting.lift(place.attribute("__func__")), lifting.lift(held(kind)))
    if isinstance(raw, property) and instance is not None:
        return lifting.lift(place.attribute("fget", place.text))(instance)
    if instance is None or isinstance(raw, staticmethod) or not hasattr(type(raw), "__get__"):
        return lifting.lift(place)
    if owner is object and name in ("__init__", "__setattr__"):
        return MethodType(raw, instance)
    if outside and owner in (dict, OrderedDict, defaultdict, list):
        return getattr((List if owner is list else Dict)(outside, lifting.lift), name)
    is_compiled = type(raw).__module__ == "builtins" or hasattr(raw, "__code__")
    if is_compiled and inspect.ismethoddescriptor(raw):
        return partial(_unguardable, f"{outside.text if outside else kind.__name__}.{name}")
    if callable(raw):
        return MethodType(lifting.lift(place), instance)
    if outside:  # a slot, a cached property or some other descriptor: the guards ask it again
        return lifting.lift(outside.attribute(name))
    if hasattr(raw, "func"):
        return _own_fields(instance).setdefault(
            name, lifting.lift(place.attribute("func"))(instance)
        )
    return _MISSING


def _attribute(instance: Any, name: str) -> Any:
    place, kind, state = instance.__place__, instance.__kind__, recording()
    owner = _owner(kind.__mro__, name)
    if place is None:
        if name in _own_fields(instance) or name == "__dict__":
            return _own_fields(instance) if name == "__dict__" else _own_fields(instance)[name]
    elif owner is None or not hasattr(type(vars(owner)[name]), "__get__"):
        try:
            state.value(place.attribute(name))
        except AttributeError:
            state.same(applied(hasattr, place, name))
            raise
        return lifting.lift(place.attribute(name))
    elif hasattr(state.value(place), "__dict__") and not inspect.isdatadescriptor(
        vars(owner)[name]
    ):
        fields = place.attribute("__dict__")
        if state.same(applied(operator.contains, fields, name)):
            return lifting.lift(place.attribute(name))
    if (found := _member(kind, name, instance)) is not _MISSING:
        return found
    if (fallback := _member(kind, "__getattr__", instance)) is not _MISSING:
        return fallback(name)
    raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")


class Instance(Outside):
    """Stands for the object at a place. With no place, it is an object that the function made."""

    __slots__ = ("__dict__", *_OWN)

    def __init__(self, place: Place | None, kind: type) -> None:
        object.__setattr__(self, "__place__", place)
        object.__setattr__(self, "__kind__", kind)

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":  # the tracer's own `isinstance` must not be misled
            return lifting.lift(held(self.__kind__)) if is_asked_by_user() else type(self)
        return object.__getattribute__(self, name) if name in _OWN else _attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        kind = self.__kind__
        if isinstance(inspect.getattr_static(kind, name, None), property):
            lifting.lift(held(kind).attribute(name).attribute("fset"))(self, value)
        elif self.__place__ is None:
            _member(kind, "__setattr__", self)(name, value)
        elif not isinstance(value, Symbolic) or getattr(self, name, None) is not value:
            refuse_change(f"{self.__place__.text}.{name}")

    def __delattr__(self, name: str) -> None:
        refuse_change(f"the attribute {name}")

    def __bool__(self) -> bool:
        for name in ("__bool__", "__len__"):
            if (method := _member(self.__kind__, name, self)) is not _MISSING:
                return bool(method())
        return True

    def __iter__(self) -> Iterator[Any]:
        if (method := _member(self.__kind__, "__iter__", self)) is not _MISSING:
            return method()  # type: ignore[no-any-return]
        sequence: Any = self
        return (sequence[i] for i in range(len(sequence)))

    def __contains__(self, item: Any) -> bool:
        if (method := _member(self.__kind__, "__contains__", self)) is not _MISSING:
            return bool(method(item))
        return item in list(self)


def _forward(name: str, is_operator: bool) -> None:
    def method(self: Instance, /, *args: Any, **kwargs: Any) -> Any:
        owner = _owner(self.__kind__.__mro__, name)
        if owner is object and name in ("__eq__", "__ne__", "__hash__"):
            recording().compares_identity = True
            return getattr(object, name)(self, *args)
        if is_operator and owner in (None, object):
            return NotImplemented
        if owner is None:
            raise TypeError(f"{self.__kind__.__name__!r} object has no {name}")
        result = _member(self.__kind__, name, self)(*args, **kwargs)
        is_number = name in ("__index__", "__int__", "__float__", "__hash__")
        return result.concrete() if is_number and isinstance(result, Symbolic) else result

    setattr(Instance, name, method)


for _name in (*COMPARISONS, *(side + name for name in ARITHMETIC for side in ("", "r", "i"))):
    _forward(f"__{_name}__", is_operator=True)
for _name in (
    *UNARY,
    *("call", "len", "getitem", "setitem", "delitem", "next", "enter", "exit"),
    *("hash", "index", "int", "float", "str", "repr", "format"),
):
    _forward(f"__{_name}__", is_operator=False)


class Class(Instance):
    """Stands for one of the user's classes."""

    def __getattribute__(self, name: str) -> Any:
        if name in (*_OWN, "__class__"):
            return object.__getattribute__(self, name)
        found = _member(self.__place__.held, name)  # type: ignore[union-attr]
        return _attribute(self, name) if found is _MISSING else found

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        kind = self.__place__.held  # type: ignore[union-attr]
        if is_named_tuple(kind):
            return named_tuple(kind)(*args, **kwargs)
        if kind.__new__ is not object.__new__ or type(kind).__call__ is not type.__call__:
            _unguardable(f"making a {kind.__name__}")
        made = Instance(None, kind)
        _member(kind, "__init__", made)(*args, **kwargs)
        return made

    def __or__(self, other: Any) -> Any:
        return self, other

    __ror__ = __or__


class Parent:
    """What ``super()`` gives."""

    def __init__(self, after: type, instance: Any) -> None:
        _own_fields(self).update(after=after, instance=instance)

    def __getattribute__(self, name: str) -> Any:
        after, instance = _own_fields(self).values()
        if isinstance(instance, Class):
            found = _member(instance.__place__.held, name, None, after)  # type: ignore[union-attr]
        else:
            found = _member(instance.__kind__, name, instance, after)
        if found is _MISSING:
            raise AttributeError(f"'super' object has no attribute {name!r}")
        return found


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def named_tuple(kind: type) -> Any:
    """A subclass of a named tuple whose own methods are traced."""
    names = {
        name
        for base in kind.__mro__[:-2]
        for name, raw in vars(base).items()
        if name not in ("__new__", "_make")
        and (
            isinstance(raw, property | classmethod | staticmethod)
            or (isinstance(raw, FunctionType) and raw.__module__ != "collections")
        )
    }
    members = {name: property(partial(_member, kind, name)) for name in names}
    return type(kind.__name__, (kind,), {**members, "__kind__": kind, "__place__": None})


class Function(Instance):
    """Stands for a Python function: calling it runs its code among stand-ins."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        fields = _own_fields(self)
        if "copy" not in fields:
            assert self.__place__ is not None
            fields["copy"] = closures.substituted(self.__place__)
        return fields["copy"](*args, **kwargs)
