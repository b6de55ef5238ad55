"""A calling convention whose arguments and results are trees, as plain data that can be cached."""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

from nativert_executor.errors import InputError

Path: TypeAlias = tuple[Any, ...]

_MISSING = object()


@dataclass(frozen=True)
class Tree:
    """A leaf, or a container with one key for each child.

    The keys of a sequence are its positions.
    """

    keys: tuple[Any, ...] = ()
    children: tuple[Tree, ...] = ()
    kind: Literal["leaf", "tuple", "list", "namedtuple", "dict"] = "leaf"

    @property
    def is_sequence(self) -> bool:
        return self.kind in ("tuple", "list", "namedtuple")

    @cached_property
    def _record(self) -> Any:
        return namedtuple("Fields", self.keys, rename=True)

    def paths(self) -> Iterator[Path]:
        """The keys that lead to each leaf."""
        if self.kind == "leaf":
            yield ()
        for key, child in zip(self.keys, self.children, strict=True):
            yield from ((key, *path) for path in child.paths())

    def fill(self, leaves: Iterator[Any]) -> Any:
        if self.kind == "leaf":
            return next(leaves)
        items = [child.fill(leaves) for child in self.children]
        if self.kind == "dict":
            return dict(zip(self.keys, items, strict=True))
        if self.kind == "namedtuple":
            return self._record._make(items)
        return items if self.kind == "list" else tuple(items)

    def leaves(self, value: Any, where: str) -> list[Any]:
        if self.kind == "leaf":
            return [value]
        items = [_MISSING] * len(self.keys) if value is _MISSING else self._items(value, where)
        return [
            leaf
            for key, child, item in zip(self.keys, self.children, items, strict=True)
            for leaf in child.leaves(item, f"{where}[{key!r}]")
        ]

    def _items(self, value: Any, where: str) -> Sequence[Any]:
        got = type(value).__name__
        if isinstance(value, tuple | list) and (self.is_sequence or not hasattr(value, "_fields")):
            if self.is_sequence and len(value) == len(self.keys):
                return value
            got = f"a {got} of {len(value)}"
        elif isinstance(value, Mapping):
            if value.keys() <= set(self.keys):
                return [value.get(key, _MISSING) for key in self.keys]
            got = f"the keys {list(value)}"
        elif all(isinstance(key, str) and hasattr(value, key) for key in self.keys):
            return [getattr(value, key) for key in self.keys]
        needed = f"a dict with the keys {list(self.keys)}"
        needed = f"a tuple or list of {len(self.keys)}" if self.is_sequence else needed
        raise InputError(f"argument {where} must be {needed}; got {got}.")


@dataclass(frozen=True)
class Fixed:
    """A leaf that export turned into a constant: None, a flag, a number or a string."""

    value: Any

    def matches(self, value: Any) -> bool:
        if isinstance(value, float) and isinstance(self.value, float) and math.isnan(value):
            return math.isnan(self.value)
        return getattr(value, "ndim", 0) == 0 and bool(value == self.value)


@dataclass(frozen=True)
class Call:
    """The arguments of ``forward`` and its result, as the leaves of their trees.

    An input leaf is the name of a feed. An output leaf is its position among the outputs, with a
    flag that is set if the module gives a Python number there.
    """

    parameters: Mapping[str, Tree]
    inputs: tuple[str | Fixed, ...]
    returned: Tree
    outputs: tuple[tuple[int, bool] | Fixed, ...]

    def paths(self) -> list[Path]:
        """For each input leaf, its parameter's name and the keys within it."""
        return [(name, *path) for name, tree in self.parameters.items() for path in tree.paths()]

    def feeds(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(zip(self.parameters, args, strict=False), **kwargs)
        if len(given) != len(args) + len(kwargs) or not given.keys() <= self.parameters.keys():
            raise InputError(
                f"the model takes the arguments ({', '.join(self.parameters)}); got {len(args)} "
                f"by position and {list(kwargs)} by name."
            )
        values = [
            leaf
            for name, tree in self.parameters.items()
            for leaf in tree.leaves(given.get(name, _MISSING), name)
        ]
        feeds = {}
        for index, (leaf, value) in enumerate(zip(self.inputs, values, strict=True)):
            if isinstance(leaf, str) and value is not _MISSING:
                feeds[leaf] = value
            elif isinstance(leaf, str):
                raise InputError(f"argument {self._place(index)} is missing.")
            elif value is not _MISSING and not leaf.matches(value):
                raise InputError(
                    f"argument {self._place(index)} was fixed at {leaf.value!r} by the export; got "
                    f"{value!r}. Export the model again to use another value."
                )
        return feeds

    def _place(self, index: int) -> str:
        name, *keys = self.paths()[index]
        return "".join([name, *(f"[{key!r}]" for key in keys)])

    def result(self, outputs: Sequence[Any]) -> Any:
        def value(leaf: tuple[int, bool] | Fixed) -> Any:
            if isinstance(leaf, Fixed):
                return leaf.value
            output, is_number = outputs[leaf[0]], leaf[1]
            # Inside a compiled function the output is symbolic, and stays an array.
            return output.item() if is_number and hasattr(output, "item") else output

        return self.returned.fill(map(value, self.outputs))
