"""`Stream`: runs that hand state on from one to the next."""

from __future__ import annotations

import copy
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from nativert.model.conversion import as_array, as_names
from nativert.model.options import Feeds, suggestion
from nativert.model.requests import Request
from nativert_executor import ExecutionError, ForkSafe, InputError, Limiter, to_thread

if TYPE_CHECKING:
    from nativert.frontends.source import TensorInfo
    from nativert.model.base import Model, Names, Out


class Stream(ForkSafe):
    """State that a model carries between runs, such as a decoder's cache. See `Model.stream`.

    Runs on one stream take turns, and the state changes only when a run succeeds. It lives outside
    the arena, so plans may come and go. Streams of one model are independent, and run at once.
    """

    def __init__(self, model: Model, ties: Mapping[str, str], initial: Feeds) -> None:
        self._model, self._ties = model, dict(ties)
        self._inputs = {info.name: info for info in model.inputs}
        for name in ties.values():
            if not isinstance(name, str) or (self._inputs and name not in self._inputs):
                raise InputError(
                    f"state maps outputs to inputs, and there is no input {name!r}."
                    f"{suggestion(name, list(self._inputs))}"
                )
        if len(set(ties.values())) < len(ties):
            raise InputError(f"state ties two outputs to one input: {self._ties}.")
        if untied := initial.keys() - ties.values():
            raise InputError(f"initial has {sorted(untied)}, which state does not tie to outputs.")
        self._state = self._initial = {name: self._own(name, initial[name]) for name in initial}
        super().__init__()

    def _start(self) -> None:
        self._tasks, self._lock = Limiter(1), threading.Lock()
        self._holder: int | None = None

    @property
    def state(self) -> dict[str, Any]:
        """The tied inputs' values for the next run, read-only. It suits another's ``initial``."""
        return dict(self._state)

    def reset(self) -> None:
        """Goes back to the initial state."""
        with self._turn():
            self._state = self._initial

    def run(self, feeds: Feeds, outputs: Names = None, *, out: Out = None) -> dict[str, Any]:
        """`Model.run`, with the state fed too. A tied input that is in ``feeds`` overrides it.

        Tied outputs are the state itself, so they are read-only.
        """
        with self._turn():
            request = self._request(feeds, outputs)
            return self._commit(request, self._model._serve(request, out), outputs, out)

    async def run_async(
        self, feeds: Feeds, outputs: Names = None, *, out: Out = None
    ) -> dict[str, Any]:
        """`run`, under trio or asyncio. A run that is cancelled leaves the state as it was."""
        async with self._async_turn():
            request = self._request(feeds, outputs)
            return self._commit(request, await self._model._serve_async(request, out), outputs, out)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        if self._holder == threading.get_ident():
            raise ExecutionError(
                "this stream is in a run that cannot end until this call returns. "
                "In async code, await run_async instead."
            )
        self._lock.acquire()
        with self._holding():
            yield

    @asynccontextmanager
    async def _async_turn(self) -> AsyncIterator[None]:
        async with self._tasks:
            while not self._lock.acquire(blocking=False):
                await to_thread(self._outwait_thread)
            with self._holding():
                yield

    @contextmanager
    def _holding(self) -> Iterator[None]:
        lock = self._lock
        try:
            self._holder = threading.get_ident()
            yield
        finally:
            self._holder = None
            lock.release()

    def _outwait_thread(self) -> None:
        with self._lock:
            pass

    def _request(self, feeds: Feeds, outputs: Names) -> Request:
        if not isinstance(feeds, Mapping):
            return self._model._run_request(feeds, outputs)  # which says what is wrong
        given = {**self._state, **feeds}
        for name in self._ties.values():
            info = self._inputs.get(name)
            if name not in given and info is not None and not info.optional:
                given[name] = np.zeros(self._first_shape(info, given), info.dtype)
        shown = self._shown(outputs)
        return self._model._run_request(given, None if shown is None else [*shown, *self._ties])

    def _shown(self, outputs: Names) -> Names:
        return self._model._default_outputs if outputs is None else as_names(outputs)

    def _first_shape(self, info: TensorInfo, given: Feeds) -> list[int]:
        """Named sizes come from the other inputs. One that none of them has starts empty."""
        if info.shape is None or None in info.shape or info.dtype.hasobject:
            raise InputError(
                f"the model does not declare the whole shape of {info.name!r}, so the stream "
                f"needs its first value: model.stream(state, initial={{{info.name!r}: array}})."
            )
        named = {
            axis: length
            for name, other in self._inputs.items()
            if name in given and other.shape and not other.dtype.hasobject
            for axis, length in zip(
                other.shape, as_array(given[name], f"input {name!r}").shape, strict=False
            )
        }
        return [axis if isinstance(axis, int) else named.get(axis, 0) for axis in info.shape]

    def _commit(
        self, request: Request, results: dict[str, Any], outputs: Names, out: Out
    ) -> dict[str, Any]:
        if missing := [name for name in self._ties if name not in results]:
            raise InputError(f"state names {missing}, but the outputs are {list(results)}.")
        state = {}
        for output, name in self._ties.items():
            value = results[output]
            is_ours = output not in (out or ()) and request.has_made(value)
            state[name] = value if is_ours else self._own(name, value)
        self._state = state
        for value in self._state.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        shown = self._shown(outputs)
        return results if shown is None else {name: results[name] for name in shown}

    def _own(self, name: str, value: Any) -> Any:
        if name in self._inputs and self._inputs[name].dtype.hasobject:
            return value
        if isinstance(value, list | tuple | int | float):
            return copy.deepcopy(value)
        array = as_array(value, f"the first value of {name!r}").copy()
        array.flags.writeable = False
        return array
