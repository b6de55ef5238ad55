"""`jit`: a NumPy function as a model."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from operator import attrgetter
from types import MethodType
from typing import Any, Unpack, overload

import numpy as np

from nativert.frontends.numpy import hosts, lifting, places, trees
from nativert.frontends.numpy.capture import capture
from nativert.frontends.numpy.places import ARGS, KWARGS, Binder, Check, Place
from nativert.frontends.numpy.recording import Call, History, is_recording, native
from nativert.frontends.numpy.replay import MustAwait, Outcome, Replay
from nativert.frontends.source import TensorInfo
from nativert.ir.graph import Array
from nativert.model.base import Model, Names, Out
from nativert.model.options import Feeds, Keywords, Options, suggestion
from nativert.model.programs import Match
from nativert.model.requests import Entries, Request, Traced, decline
from nativert_executor import Executor, InputError
from nativert_executor.host import on_own_loop

_NONE = object()
"""What an entry gives for a result of None, since None says that it did not run."""


@overload
def jit(function: Callable[..., Any], /, **options: Unpack[Keywords]) -> JitModel: ...
@overload
def jit(**options: Unpack[Keywords]) -> Callable[[Callable[..., Any]], JitModel]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Unpack[Keywords]) -> Any:
    """Compiles a function that is written in NumPy. Use it as a decorator, with or without options.

    Each call gives what the plain function would give now. What it reads through globals, closures
    and attributes is guarded, and arrays found there are read afresh. What cannot be followed, such
    as random numbers, clocks and I/O, raises `UnsupportedError` with the line that needs it.
    """
    if is_recording():  # it is already part of a graph
        return function or (lambda inner: inner)
    parsed = Options.parse(options)
    return (
        functools.partial(JitModel, options=parsed)
        if function is None
        else JitModel(function, parsed)
    )


class JitModel(Model):
    """A jitted function. `run` takes its arguments by name; ``__wrapped__`` is the plain one."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        if not callable(function) or hosts.is_async(function):
            raise TypeError(f"jit takes a function that is not async; got {function!r}")
        functools.update_wrapper(self, function, updated=())
        super().__init__(getattr(function, "__name__", "the function"), options)
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # a built-in one
            parameters = []
        self._names = tuple(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)
        self._history = History(is_batched=options.max_batch > 1)
        self._warm_up()

    def _latest(self) -> _Note | None:
        variants = self._programs.variants
        return max(variants, key=lambda v: v.used).recipe.note if variants else None

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The array arguments of the Program used last. There are none before the first call."""
        return note.inputs if (note := self._latest()) else ()

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """The arrays that the Program used last computes."""
        return note.outputs if (note := self._latest()) else ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self._entries.call(args, kwargs)
        if result is None:
            result = super().__call__(*args, **kwargs)
        return None if result is _NONE else result

    async def call_async(self, /, *args: Any, **kwargs: Any) -> Any:
        result = await super().call_async(*args, **kwargs)
        return None if result is _NONE else result

    def _call_request(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Request:
        return _CallRequest(self, args, kwargs, None)

    def _run_request(self, feeds: Feeds, outputs: Names) -> Request:
        if not isinstance(feeds, Mapping):
            raise InputError(
                f"this takes a dict of arguments by name, such as {list(self._names)}; got "
                f"{type(feeds).__name__}."
            )
        # As many as can go by position do, so that `run` and a plain call share their Programs.
        rest = dict(feeds)
        args = [rest.pop(name) for name in takewhile(rest.__contains__, self._names)]
        return _CallRequest(self, args, rest, functools.partial(_by_name, outputs))

    # Operators may have been run to compile the call. Its first run must not repeat them.

    def _obtain(self, request: Request) -> Match:
        while True:
            try:
                return super()._obtain(request)
            except MustAwait as needed:
                on_own_loop([needed.step], needed.resolve)

    async def _compile_async(self, request: Request) -> Match:
        while True:
            try:
                return await super()._compile_async(request)
            except MustAwait as needed:
                await needed.resolve()

    def _serve(self, request: Request, out: Out) -> Any:
        assert isinstance(request, _CallRequest)
        with Replay(request.host_calls):
            return super()._serve(request, out)

    async def _serve_async(self, request: Request, out: Out) -> Any:
        assert isinstance(request, _CallRequest)
        with Replay(request.host_calls):
            return await super()._serve_async(request, out)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __nativert_lift__(self, place: Place) -> Any:
        return lifting.lift(place.attribute("__wrapped__", place.text))

    def __reduce__(self) -> Any:
        # As a decorator it has taken the function's name, and so is found by that.
        name = getattr(self, "__qualname__", "")
        with suppress(AttributeError, KeyError):
            if attrgetter(name)(sys.modules[self.__module__]) is self:
                return name
        return JitModel, (
            self.__wrapped__,
            replace(self.options, workspace=None, limiter=None, warmup=()),
        )


class _Method(functools.partial[Any]):
    """A jitted method of an instance. It has the model's other attributes too."""

    def call_async(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.func.call_async(*self.args, *args, **kwargs)  # type: ignore[attr-defined]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)

    def __nativert_lift__(self, place: Place) -> Any:
        return MethodType(
            lifting.lift(place.attribute("func")), lifting.lift(place.attribute("args"))[0]
        )


def _by_name(names: Names, result: Any) -> dict[str, Any]:
    found = {} if result is None else trees.named(result)
    for name in names or ():
        if name not in found:
            raise InputError(
                f"the function has no output {name!r}; its outputs are {list(found)}."
                f"{suggestion(name, list(found))}"
            )
    return found if names is None else {name: found[name] for name in names}


@dataclass(eq=False)
class _Note:
    """What a Program needs from Python: its guards, where its inputs are, and its result's form."""

    checks: tuple[Check, ...]
    places: tuple[Place, ...]
    written: tuple[int, ...]
    opaque: frozenset[int]
    present: Callable[..., Any]
    is_one_array: bool
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    bind: Binder = field(init=False)

    def __post_init__(self) -> None:
        self.bind = places.binder(self.checks, self.places)

    def failure(self, known: dict[Place, Any]) -> str:
        """The guard that a call fails. It is tried first from now on."""
        for check in self.checks:
            if (reason := check.failure(known)) is not None:
                if check is not self.checks[0]:
                    self.checks = (check, *(other for other in self.checks if other is not check))
                    self.__post_init__()
                return reason
        return "one of its inputs cannot be fetched"


@dataclass(frozen=True, slots=True)
class _Entries(Entries):
    note: Any = None
    enter: Callable[..., Any] = decline

    def call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        note = self.note
        inputs = note.bind(args, kwargs)
        outputs = None if inputs is None else self.enter(*inputs)
        if outputs is None or note.is_one_array:
            return outputs
        result = note.present(outputs, args, kwargs)
        return _NONE if result is None else result


class _CallRequest(Request):
    key = None

    def __init__(
        self,
        model: JitModel,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        finish: Callable[[Any], Any] | None,
    ) -> None:
        self._model, self._args, self._kwargs, self._finish = model, args, kwargs, finish
        self._copies: list[tuple[Any, Any]] = []
        self._outputs: Sequence[Any] = ()
        self.host_calls: list[Outcome] = []

    def _roots(self) -> dict[Place, Any]:
        return {ARGS: self._args, KWARGS: self._kwargs}

    def arguments(self, note: _Note) -> Sequence[Any] | str:
        found = note.bind(self._args, self._kwargs)
        return note.failure(self._roots()) if found is None else self._prepared(note, found)

    def _prepared(self, note: _Note, found: Sequence[Any]) -> list[Any]:
        """Kernels write only to plain arrays, so others get their update through a copy."""
        arguments = list(found)
        for index, value in enumerate(found):
            if index in note.written or (index not in note.opaque and not value.dtype.isnative):
                arguments[index] = native(value)
        self._copies = [
            (found[i], arguments[i]) for i in note.written if found[i] is not arguments[i]
        ]
        return arguments

    def trace(self) -> Traced:
        model = self._model
        call = Call(
            self._roots(), model._history, model.options.precision, host_calls=self.host_calls
        )
        captured = capture(model.__wrapped__, model._names, call)
        graph, result = captured.graph, captured.result
        parameters = list(zip(captured.inputs, graph.body.parameters, strict=True))
        note = _Note(
            captured.checks,
            captured.inputs,
            graph.written,
            frozenset(i for i, (_, x) in enumerate(parameters) if x.dtype.hasobject),
            places.presenter(result),
            is_one_array=result == places.OUTPUTS.item(0),
            inputs=tuple(
                _info(x.attributes["name"], x) for place, x in parameters if place.is_argument
            ),
            outputs=tuple(map(_info, graph.outputs, graph.body.results)),
        )
        found = [place.find(call.known) for place in captured.inputs]
        return Traced(graph, self._prepared(note, found), note, call.replaced)

    def result(self, note: _Note, outputs: Sequence[Any]) -> Any:
        for original, copy in self._copies:
            np.copyto(original, copy)
        self._outputs, result = outputs, note.present(outputs, self._args, self._kwargs)
        return self._finish(result) if self._finish else result

    def has_made(self, value: Any) -> bool:
        # As in NumPy, a function that returns its argument, or a global, gives that very array.
        return not isinstance(value, np.ndarray) or any(
            isinstance(x, np.ndarray) and np.may_share_memory(value, x) for x in self._outputs
        )

    def entries(self, note: _Note, executor: Executor, *, brief: bool) -> Entries:
        if executor.is_native or brief or note.written:
            return _Entries(note=note, enter=executor.entry(single=note.is_one_array, brief=brief))

        def enter(*inputs: Any) -> Any:
            """The run needs Python, but not a request, which would test the guards twice more."""
            if not executor.accepts(*inputs):
                return None
            outputs = executor.run(*inputs)
            return outputs[0] if note.is_one_array else outputs

        return _Entries(note=note, enter=enter)


def _info(name: str, x: Array) -> TensorInfo:
    return TensorInfo(name, x.dtype, tuple(n if isinstance(n, int) else str(n) for n in x.shape))
