"""A loaded model that updates buffers of its own, as a torch module may."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from nativert.model.base import Names, Out
from nativert.model.compiling import cannot_batch
from nativert.model.loaded import FeedsRequest, LoadedModel
from nativert.model.options import Feeds
from nativert.model.streams import Stream
from nativert_executor import Cancellation


class StatefulModel(LoadedModel):
    """Its calls share one stream, and so take turns."""

    @cached_property
    def _first(self) -> dict[str, Any]:
        return {name: first.read() for name, (_, first) in self.source.state.items()}

    @cached_property
    def _own(self) -> Stream:
        return self.stream()

    def _warm_up(self, cancellation: Cancellation | None = None) -> None:
        if self.options.max_batch > 1:
            raise cannot_batch("it keeps state between calls")
        self._own.reset()  # made now, before threads can race to make it
        super()._warm_up(cancellation)

    def _run_request(self, feeds: Feeds, outputs: Names) -> FeedsRequest:
        # `explain`, `reserve` and the rest must mean the Program that the stream will run.
        if isinstance(feeds, Mapping):
            feeds = {**self._first, **feeds}
        following = [name for name, _ in self.source.state.values()]
        return super()._run_request(feeds, [*self.signature.selected(outputs), *following])

    def _stream(self, ties: Mapping[str, str], initial: Feeds) -> Stream:
        own = {following: name for name, (following, _) in self.source.state.items()}
        return super()._stream({**own, **ties}, {**self._first, **initial})

    def run(self, feeds: Feeds, outputs: Names = None, *, out: Out = None) -> dict[str, Any]:
        return self._own.run(feeds, outputs, out=out)

    async def run_async(
        self, feeds: Feeds, outputs: Names = None, *, out: Out = None
    ) -> dict[str, Any]:
        return await self._own.run_async(feeds, outputs, out=out)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.presented(self._own.run(self.convention.feeds(args, kwargs)))

    async def call_async(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.presented(await self._own.run_async(self.convention.feeds(args, kwargs)))

    def close(self) -> None:
        super().close()
        for held in "_first", "_own", "_shared":  # the buffers may be a decoder's whole cache
            vars(self).pop(held, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _resume, (*super().__reduce__(), self._own.state)


def _resume(
    restore: Callable[..., StatefulModel], reference: tuple[Any, ...], state: Feeds
) -> StatefulModel:
    """A process's copies of one model share its Programs, but each has state of its own."""
    shared, twin = restore(*reference), object.__new__(StatefulModel)
    # The Programs refer weakly to the model that made them, so that one has to live on.
    vars(twin).update(vars(shared), _shared=shared)
    twin._own = twin.stream(initial=state)
    return twin
