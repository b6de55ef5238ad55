"""What is noted while a function is traced, besides its graph: guards, inputs and refusals."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from traceback import walk_stack
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from nativert.frontends.mutable import Mutable, Storage
from nativert.frontends.numpy.places import Check, Place, applied
from nativert.ir import tracing
from nativert.ir.dtypes import Data
from nativert.ir.graph import Array, Weight
from nativert_executor.errors import Error, UnsupportedError

MARK = "__nativert_traced__"
"""A name in the globals of each function that is being traced."""

USE_AN_OPERATOR = "Do it outside the jitted function, or in a function marked @nativert.op."


@dataclass
class History:
    """What a function's earlier compiles saw. Whatever has changed is no longer baked in."""

    is_batched: bool = False
    """Whether the first axis of each argument is symbolic from the start."""
    _first: dict[tuple[Place, int, int], str] = field(default_factory=dict)
    _changed: set[tuple[Place, int, int]] = field(default_factory=set)

    def varies(self, place: Place, value: float, axis: int = 0, rank: int = 0) -> bool:
        """Notes a number, or the length of an array's axis."""
        key = place, axis, rank
        if self._first.setdefault(key, repr(value)) != repr(value):
            self._changed.add(key)
        return key in self._changed

    def axes(self, place: Place, name: str, shape: tuple[int, ...]) -> tuple[int | str, ...]:
        """Notes an array's shape, and gives it with a symbol's name for each axis that varies."""
        has_rows = self.is_batched and place.is_argument
        return tuple(
            f"{name}.shape[{axis}]"
            if self.varies(place, length, axis, len(shape)) or (has_rows and not axis)
            else length
            for axis, length in enumerate(shape)
        )


@dataclass
class Call:
    """The call being compiled. It outlasts each pass over the function.

    ``known`` has the value of each place that has been read. ``overlapping`` has the groups of
    arrays that share memory which the function writes. ``host_calls`` has the operators that
    were run to learn their results, and ``replaced`` the updated weights of inlined models.
    """

    known: dict[Place, Any]
    history: History
    precision: str
    inputs: dict[Place, tracing.Argument] = field(default_factory=dict)
    overlapping: list[tuple[Place, ...]] = field(default_factory=list)
    host_calls: list[Any] = field(default_factory=list)
    cache_keys: dict[Any, Place] = field(default_factory=dict)
    """One place for each value given to a cached function, the same in every pass."""
    replaced: dict[Weight, Weight] = field(default_factory=dict)


@dataclass
class Scope:
    """A branch, loop or fork being traced, and the outer storages that it is known to write.

    A fork may write none. ``firsts`` has what a loop's parameters are in its first pass.
    """

    depth: int
    carried: list[Storage] | None
    firsts: dict[Array, Array] = field(default_factory=dict)


class Retry(BaseException):
    """Something was learnt that needs the innermost scope, or the function, traced again."""


@dataclass
class Recording:
    """One pass over the function."""

    call: Call
    parameters: dict[Place, Array]
    checks: dict[Check, None] = field(default_factory=dict)
    lifted: dict[Place, Any] = field(default_factory=dict)
    objects: dict[int, tuple[Place, Any]] = field(default_factory=dict)
    """By the ``id`` of a mutable object: where it was first found, and what stands for it."""
    namespaces: dict[Place, dict[str, Any]] = field(default_factory=dict)
    arrays: dict[Place, Any] = field(default_factory=dict)
    memories: dict[Place, Mutable] = field(default_factory=dict)
    """By input. Arrays that overlap share one."""
    scalars: set[Array] = field(default_factory=set)
    """The inputs that are single numbers, which may be guarded by value."""
    scopes: list[Scope] = field(default_factory=list)
    afterwards: list[Callable[[], None]] = field(default_factory=list)
    compares_identity: bool = False
    needs_strides: bool = False
    needs_shapes: bool = False
    failure: Error | None = None
    """The first error, kept in case the function catches it and carries on."""

    def value(self, place: Place) -> Any:
        return place.find(self.call.known)

    def same(self, place: Place) -> Any:
        """A place's object, under a guard on its identity."""
        self.checks[Check(place, self.value(place), by_value=False)] = None
        return self.value(place)

    def equal(self, place: Place) -> Any:
        """A place's value, under a guard on equality."""
        value = self.value(place)
        # Equality cannot tell the zeros apart, and never holds of a NaN.
        if isinstance(value, float) and (value == 0 or value != value):
            place = applied(repr, place, text=place.text)
        self.checks[Check(place, self.value(place), by_value=True)] = None
        return value

    def type_of(self, place: Place) -> type:
        return self.same(applied(type, place))  # type: ignore[no-any-return]

    def input(self, place: Place, *, is_opaque: bool = False) -> Array:
        """The parameter that is given the array, or the opaque object, at a place in each call."""
        if place not in self.parameters:
            example = np.empty((), object) if is_opaque else native(self.value(place))
            if is_opaque:
                example[()] = self.value(place)
            name = place.text
            while any(name == other.name for other in self.call.inputs.values()):
                name += "'"
            axes = self.call.history.axes(place, name, example.shape)
            self.call.inputs[place] = tracing.Argument(name, example, axes)
            # This parameter only lets the pass go on, to find the rest: another pass will follow.
            state = tracing.current()
            with tracing.building(tracing.Trace(blocks=state.blocks[:1], shared=state.shared[:1])):
                self.parameters[place] = tracing.parameter(name, example.shape, example.dtype)
            state.examples[self.parameters[place]] = example
        return self.parameters[place]


def native(array: Data) -> Data:
    """The array as kernels need it: contiguous, aligned and in this machine's byte order."""
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A", "E"])


active: ContextVar[Recording | None] = ContextVar("recording", default=None)


def is_recording() -> bool:
    return active.get() is not None and tracing.is_tracing()


def recording() -> Recording:
    found = active.get()
    if found is None:
        raise UnsupportedError("a traced value was used after its function had been compiled")
    return found


def is_asked_by_user() -> bool:
    """Whether traced code, and not the tracer, called the function that calls this."""
    return MARK in sys._getframe(2).f_globals


def _traced_frames() -> Iterator[FrameType]:
    """The innermost first."""
    return (frame for frame, _ in walk_stack(sys._getframe()) if MARK in frame.f_globals)


def _line(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def user_line() -> str:
    """The file and line that the traced function has reached."""
    return next(map(_line, _traced_frames()), "")


def refuse(problem: str, advice: str = USE_AN_OPERATOR) -> NoReturn:
    """Ends the compile, with the user's line and what to do instead."""
    state, frames = recording(), list(_traced_frames())
    # The innermost line may be deep in a library, so the jitted function's own is given too.
    lines = dict.fromkeys(map(_line, frames[-1:] + frames[:1]))
    where = f"{', which leads to '.join(lines)}: " if lines else ""
    error = UnsupportedError(f"{where}{problem}. {advice}")
    state.failure = state.failure or error
    raise error
