"""Writes plain data as JSON, and reads it back without running anything that the text names.

A value is a list of parts: atoms, and nodes that are made of earlier parts. Equal ones are written
once, which keeps a Program's formulas small and quick to read.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from nativert.frontends import source, trees
from nativert.ir.dtypes import Data, DType
from nativert_executor import program


class UnstorableError(Exception):
    """The value holds something, such as a function, that has no form on disk."""


_RECORDS: dict[str, Any] = {
    name: kind
    for module in (program, source, trees)
    for name, kind in vars(module).items()
    if is_dataclass(kind) and kind.__module__ == module.__name__
}
_FIELDS = {name: [field.name for field in fields(kind)] for name, kind in _RECORDS.items()}
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, list, frozenset)}


def encode(value: Any) -> tuple[bytes, list[Data]]:
    """The text, and the arrays that it refers to."""
    encoder = _Encoder()
    root = encoder.add(value)
    return json.dumps([root, encoder.parts], separators=(",", ":")).encode(), encoder.arrays


def decode(text: bytes, arrays: Sequence[Data] = ()) -> Any:
    """The value that `encode` was given."""
    makers: dict[str, Callable[[Any], Any]] = {
        **_COLLECTIONS,
        **{name: _record_maker(name) for name in _RECORDS},
        "dict": dict,
        "bytes": lambda items: bytes.fromhex(*items),
        "dtype": lambda items: dtype_named(*items),
        "array": lambda items: arrays[next(items)],
    }
    root, parts = json.loads(text)
    for index, part in enumerate(parts):
        if type(part) is list:
            parts[index] = makers[part.pop()](map(parts.__getitem__, part))
    return parts[root]


def _record_maker(name: str) -> Callable[[Any], Any]:
    kind, names = _RECORDS[name], _FIELDS[name]
    return lambda items: kind(**dict(zip(names, items, strict=True)))


def dtype_named(name: str) -> DType:
    """NumPy's type of that name, or else that of ml_dtypes."""
    if name not in np.sctypeDict:
        import ml_dtypes

        dtype: DType = np.dtype(getattr(ml_dtypes, name))
        return dtype
    return np.dtype(name)


def name_of(dtype: DType) -> str:
    """What `dtype_named` takes."""
    if dtype.kind in "SUTMm" or dtype.type is np.void or not dtype.isnative:
        raise UnstorableError(f"it has the dtype {dtype}")
    return dtype.name


class _Encoder:
    def __init__(self) -> None:
        self.parts: list[Any] = []
        self.arrays: list[Data] = []
        self._by_content: dict[Any, int] = {}
        self._by_identity: dict[int, tuple[int, Any]] = {}  # holds each value, so its id stays

    def add(self, value: Any) -> int:
        if seen := self._by_identity.get(id(value)):
            return seen[0]
        part = self._part(value)
        # As keys 1, 1.0 and True are equal, and so are the two zeros.
        content = part if type(part) is tuple else repr(part)
        index = self._by_content.setdefault(content, len(self.parts))
        if index == len(self.parts):
            self.parts.append(part)
        self._by_identity[id(value)] = index, value
        return index

    def _part(self, value: Any) -> Any:
        kind = type(value)
        name = kind.__name__
        if value is None or kind in (bool, int, float, str):
            return value
        if isinstance(value, np.integer | np.bool_):
            return value.item()
        if _COLLECTIONS.get(name) is kind:
            return *map(self.add, value), name
        if _RECORDS.get(name) is kind:
            return *(self.add(getattr(value, field)) for field in _FIELDS[name]), name
        if kind is dict:
            return *map(self.add, value.items()), name
        if kind is bytes:
            return self.add(value.hex()), name
        if isinstance(value, np.dtype):
            return self.add(name_of(value)), "dtype"
        if kind is np.ndarray and not value.dtype.hasobject:
            self.arrays.append(value)
            return self.add(len(self.arrays) - 1), "array"
        raise UnstorableError(f"it holds a {name}")
