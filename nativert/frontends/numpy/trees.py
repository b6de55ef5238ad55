"""Nested tuples, lists, dicts and dataclasses, taken apart and put together."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from nativert.frontends.numpy import objects
from nativert.frontends.numpy.containers import Dict, List
from nativert.frontends.numpy.symbolic import Symbolic

IsLeaf = Callable[[Any], object]


def _never(_: Any) -> bool:
    return False


@dataclass(frozen=True)
class Node:
    """A container without its contents."""

    kind: Any
    keys: tuple[Any, ...]

    def build(self, *children: Any) -> Any:
        """The real container."""
        if issubclass(self.kind, dict):
            return self.kind(zip(self.keys, children, strict=True))
        if issubclass(self.kind, list | tuple):
            return getattr(self.kind, "_make", self.kind)(children)
        if self.kind is SimpleNamespace:
            return self._filled(SimpleNamespace(), children)
        return self._filled(object.__new__(self.kind), children)

    def build_traced(self, *children: Any) -> Any:
        """The container as a traced function must see it."""
        if objects.is_named_tuple(self.kind):
            return objects.named_tuple(self.kind)._make(children)
        if issubclass(self.kind, dict | list | tuple | SimpleNamespace):
            return self.build(*children)
        return self._filled(objects.Instance(None, self.kind), children)

    def _filled(self, instance: Any, children: tuple[Any, ...]) -> Any:
        for name, child in zip(self.keys, children, strict=True):
            object.__setattr__(instance, name, child)
        return instance


def split(value: Any) -> tuple[Node, list[Any]] | None:
    """A container's form and its contents, or None for a leaf."""
    kind = type(value)
    if isinstance(value, list | tuple | List):
        kind = list if kind is List else getattr(kind, "__kind__", kind)
        return Node(kind, tuple(range(len(value)))), list(value)
    if isinstance(value, dict | Dict):
        return Node(dict if kind is Dict else kind, tuple(value)), list(value.values())
    kind = value.__kind__ if kind is objects.Instance else kind
    is_made = type(value) is objects.Instance and value.__place__ is None
    if is_made or type(value) is SimpleNamespace:
        names = tuple(vars(value))
    elif dataclasses.is_dataclass(kind) and not isinstance(value, Symbolic):
        names = tuple(field.name for field in dataclasses.fields(kind))
    else:
        return None
    return Node(kind, names), [getattr(value, name) for name in names]


def mapped(
    value: Any,
    leaf: Callable[[Any], Any],
    build: Callable[..., Any] = Node.build,
    is_leaf: IsLeaf = _never,
) -> Any:
    """The tree with each leaf replaced, and each container made by ``build(node, *children)``."""
    if is_leaf(value) or (found := split(value)) is None:
        return leaf(value)
    return build(found[0], *(mapped(child, leaf, build, is_leaf) for child in found[1]))


def leaves(value: Any) -> list[Any]:
    return [leaf for _, leaf in _paths(value, ())]


def form(value: Any) -> Any:
    """Equal for trees that differ only in their leaves."""
    return mapped(value, lambda _: None, lambda *parts: parts)


def _paths(
    value: Any, path: tuple[Any, ...], is_leaf: IsLeaf = _never
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if is_leaf(value) or (found := split(value)) is None:
        yield path, value
        return
    node, children = found
    for key, child in zip(getattr(node.kind, "_fields", node.keys), children, strict=True):
        yield from _paths(child, (*path, key), is_leaf)


def named(value: Any, is_leaf: IsLeaf = _never) -> dict[str, Any]:
    """The leaves by the names that `Model.run` gives them: ``output``, ``output.0``, ``key.0``."""
    result = {}
    for path, leaf in _paths(value, (), is_leaf):
        name = ".".join(map(str, path if path and isinstance(path[0], str) else ("output", *path)))
        while name in result:
            name += "'"
        result[name] = leaf
    return result
