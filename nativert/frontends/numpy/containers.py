"""Stand-ins for the caller's lists, dicts and sets. Only what the function reads is guarded."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from typing import Any, NoReturn

from nativert.frontends.numpy.conversion import Outside
from nativert.frontends.numpy.places import Place, applied
from nativert.frontends.numpy.recording import recording, refuse
from nativert.frontends.numpy.symbolic import Symbolic

_CHANGES = frozenset(
    """add append appendleft clear difference_update discard extend extendleft insert
    intersection_update move_to_end pop popitem popleft remove reverse rotate setdefault sort
    symmetric_difference_update update""".split()  # noqa: SIM905
)


def refuse_change(what: str) -> NoReturn:
    refuse(
        f"the function changes {what}, which later calls would not do again",
        "Return the new value, or write into an array in place.",
    )


class _Container(Outside):
    __place__: Place
    __hash__: Any = None

    def __init__(self, place: Place, lift: Callable[[Place], Any]) -> None:
        self.__place__, self.__kind__, self._lift = place, recording().type_of(place), lift

    def __len__(self) -> int:
        return recording().equal(applied(len, self.__place__))  # type: ignore[no-any-return]

    def __getitem__(self, key: Any) -> Any:
        raise TypeError(f"{self.__kind__.__name__!r} object is not subscriptable")

    def __setitem__(self, key: Any, value: Any) -> None:
        # `weights[i] += 1` stores the very array that it has just written to.
        if (
            not isinstance(value, Symbolic)
            or (isinstance(self, Dict) and key not in self)
            or self[key] is not value
        ):
            refuse_change(self.__place__.text)

    def _change(self, *_: Any, **__: Any) -> NoReturn:
        refuse_change(self.__place__.text)

    __delitem__ = __iadd__ = __imul__ = __ior__ = __iand__ = __isub__ = __ixor__ = _change

    def __getattr__(self, name: str) -> Any:
        if name in _CHANGES and hasattr(self.__kind__, name):
            return self._change
        if not name.startswith("_") and hasattr(self.__kind__, name):
            refuse(f"{self.__place__.text}.{name} cannot be compiled")
        raise AttributeError(f"{self.__kind__.__name__!r} object has no attribute {name!r}")

    def copy(self) -> Any:
        return self.__kind__(self)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        from copy import deepcopy

        return deepcopy(self.copy(), memo)

    def __eq__(self, other: object) -> Any:
        return self.copy() == other

    def __repr__(self) -> str:
        return repr(self.copy())


class List(_Container, Sequence[Any]):
    """Stands for a list or a deque."""

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return [self[index] for index in range(len(self))[key]]
        return self._lift(self.__place__.item(range(len(self))[key]))

    def copy(self) -> Any:
        if self.__kind__ is list:
            return self[:]
        return deque(self, self._lift(self.__place__.attribute("maxlen")))

    def __add__(self, other: Any) -> Any:
        return self[:] + other

    def __radd__(self, other: Any) -> Any:
        return other + self[:]

    def __mul__(self, count: Any) -> Any:
        return self[:] * count

    __rmul__ = __mul__


class _Keyed(_Container):
    def _key(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return tuple(map(self._key, key))
        if isinstance(key, Outside) and key.__place__ is not None:
            return recording().same(key.__place__)
        return key.concrete() if isinstance(key, Symbolic) else key

    def __contains__(self, key: object) -> bool:
        place = applied(operator.contains, self.__place__, self._key(key))
        return recording().same(place)  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[Any]:
        keys = applied(tuple, self.__place__, text=f"the keys of {self.__place__.text}")
        found = recording().equal(keys)
        return (k if type(k) is str else self._lift(keys.item(i)) for i, k in enumerate(found))


class Set(_Keyed, AbstractSet[Any]):
    """Stands for a set or a frozenset."""

    def _from_iterable(self, items: Any) -> Any:  # type: ignore[override]
        return self.__kind__(items)

    def __hash__(self) -> int:
        return hash(self.copy())

    def __getattr__(self, name: str) -> Any:
        is_pure = name not in _CHANGES and not name.startswith("_")
        return getattr(self.copy(), name) if is_pure else super().__getattr__(name)


class Dict(_Keyed, Mapping[Any, Any]):
    """Stands for a dict, or for another mapping of the standard library."""

    def __getitem__(self, key: Any) -> Any:
        place = self.__place__.item(self._key(key))
        try:
            recording().value(place)
        except KeyError:
            self.__contains__(key)
            raise
        return self._lift(place)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __reversed__(self) -> Any:
        return reversed(list(self))

    def copy(self) -> Any:
        return dict(self)

    def __or__(self, other: Any) -> Any:
        return {**self, **other}

    def __ror__(self, other: Any) -> Any:
        return {**other, **self}
