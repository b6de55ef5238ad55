"""What every front end yields for a model file."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from nativert.ir.dtypes import DType
from nativert.ir.graph import Array, Weight


@dataclass(frozen=True)
class TensorInfo:
    """An input or output as the model declares it.

    An axis is a length, a name that equal axes share, or None if it is free. ``shape`` is None if
    not even the rank is declared. Strings, sequences, maps and optionals have dtype object: the
    graph sees each as one opaque value. An ``optional`` input may be left out of a call.
    """

    name: str
    dtype: DType
    shape: tuple[int | str | None, ...] | None
    optional: bool = False


@dataclass(frozen=True)
class Declaration:
    """An input or output in an ONNX file's own words. ``type`` is such as ``tensor(float)``."""

    name: str
    type: str
    shape: tuple[int | str | None, ...]
    has_initializer: bool


@dataclass(frozen=True)
class Header:
    """What an ONNX file says about itself."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int | None
    inputs: tuple[Declaration, ...]
    outputs: tuple[Declaration, ...]


class Convention(Protocol):
    """How ``model(*args, **kwargs)`` maps to named feeds, and the outputs to its result."""

    def feeds(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]: ...

    def result(self, outputs: Sequence[Any]) -> Any: ...


@dataclass(frozen=True)
class Source:
    """A model that has been read and checked, but not compiled.

    ``function(feeds, names)`` builds the named outputs in the current trace. It may call
    ``write_back`` on the inputs in ``mutated``. Each key of ``state`` is an optional input that the
    model keeps between calls; it maps to the name of its next value, and to its first value.
    Without a ``convention``, arguments go by position or name and several outputs make a tuple.
    ``seed`` is for random operators, where the caller gives none.
    """

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    function: Callable[[Mapping[str, Array], Sequence[str]], list[Array]]
    metadata: Mapping[str, str] = field(default_factory=dict)
    weights: Mapping[str, Weight] = field(default_factory=dict)
    convention: Convention | None = None
    mutated: frozenset[str] = frozenset()
    state: Mapping[str, tuple[str, Weight]] = field(default_factory=dict)
    seed: int | None = None
    header: Header | None = None
