"""The seam between `Model` and a kind of model: what one call has to be able to say."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from nativert_executor import Executor

if TYPE_CHECKING:
    from nativert.ir.graph import Graph, Weight


@dataclass(frozen=True)
class Traced:
    """A graph, and the arguments of the call that it was traced for, in its order.

    ``note`` is the kind of model's own: whatever its requests need in order to use the Program,
    such as further guards. ``replaced`` has the weights that an inlined model has had updated.
    """

    graph: Graph
    arguments: Sequence[Any]
    note: Any = None
    replaced: Mapping[Weight, Weight] = field(default_factory=dict)


def decline(*_: Any) -> None:
    """The shortcut that is never taken."""


@dataclass(frozen=True, slots=True)
class Entries:
    """Functions that make a steady call from unchecked arguments, or do nothing and give None.

    They are best taken straight from `Executor.entry`. ``run`` is given the feeds and ``out``,
    ``positional`` the arguments of a call that has no keywords, and ``named`` the dict of one that
    has only those. ``is_default`` says that ``run`` gives the outputs that come without naming any.
    """

    run: Callable[[Any, Any], Any] = decline
    positional: Callable[..., Any] = decline
    named: Callable[[dict[str, Any]], Any] = decline
    is_default: bool = True

    def call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not kwargs:
            return self.positional(*args)
        return None if args else self.named(kwargs)


class Request(ABC):
    """One call. Only Programs that were compiled under an equal ``key`` are tried for it."""

    __slots__ = ()
    key: Hashable

    @abstractmethod
    def arguments(self, note: Any) -> Sequence[Any] | str:
        """The arguments for the Program with this note, or the note's guard that fails, as text.

        The executor checks their dtypes and shapes afterwards.
        """

    @abstractmethod
    def trace(self) -> Traced:
        """Builds the graph for this call. For an async call, this runs on another thread."""

    @abstractmethod
    def result(self, note: Any, outputs: Sequence[Any]) -> Any:
        """What the caller gets for the Program's outputs."""

    def has_made(self, value: Any) -> bool:
        """Whether a part of `result` is new, and not memory that the caller had before."""
        return True

    def entries(self, note: Any, executor: Executor, *, brief: bool) -> Entries:
        """Shortcuts for later calls like the one that has just been compiled."""
        return Entries()

    def differs(self, key: Hashable) -> str:
        """Why the Programs with another key do not suit this call."""
        return f"it is for {key}, and this call is for {self.key}"
