"""`Model`: what a loaded model and a jitted function have in common."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from nativert.ir.dtypes import Data
from nativert.model import batching
from nativert.model.conversion import as_dict
from nativert.model.options import Feeds, Options, suggestion
from nativert.model.profiling import Profile, profile
from nativert.model.programs import Match, Programs, Variant
from nativert.model.requests import Entries, Request
from nativert.model.statistics import Statistics
from nativert.model.streams import Stream
from nativert_executor import Cancellation, InputError, Planner, checkpoint

if TYPE_CHECKING:
    from nativert.frontends.source import TensorInfo

Names: TypeAlias = Sequence[str] | None
Out: TypeAlias = Mapping[str, Data] | None

_NO_ENTRIES = Entries()
_uses = itertools.count(1)


class Model(ABC):
    """A model that compiles on first use. Any number of threads and tasks may share it.

    A subclass gives `inputs`, `outputs`, `_run_request` and `_call_request`.
    """

    def __init__(self, name: str, options: Options, planner: Planner | None = None) -> None:
        self.name, self.options = name, options
        self._programs = Programs(name, options, planner)
        self._entries = _NO_ENTRIES  # of the Program used last
        self._brief: Variant | None = None  # set if the last async run was made on the loop

    @property
    @abstractmethod
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The name, dtype and shape of each input, in order."""

    @property
    @abstractmethod
    def outputs(self) -> tuple[TensorInfo, ...]:
        """The name, dtype and shape of each output, in order."""

    @property
    def metadata(self) -> Mapping[str, str]:
        """The text that was saved with the model."""
        return {}

    @property
    def _default_outputs(self) -> Names:
        """What `run` gives when no outputs are named, or None if only a run can tell."""
        return None

    @abstractmethod
    def _run_request(self, feeds: Feeds, outputs: Names) -> Request:
        """The request for `run`. Its result is a dict."""

    @abstractmethod
    def _call_request(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Request:
        """The request for a call in the model's own convention."""

    # A steady call is one native function. Each of the four ways in spells out its way there,
    # because a shared helper would add a Python call, which is a fifth of the whole cost.

    def run(self, feeds: Feeds, outputs: Names = None, *, out: Out = None) -> dict[str, Any]:
        """Runs on this thread, and gives the outputs by name. They belong to the caller.

        Ctrl-C stops the run at its next step.

        Args:
            feeds: The inputs by name: arrays, nested lists, or tensors that support DLPack.
            outputs: The names of the tensors to compute. By default, the model's outputs.
            out: Arrays to write some of the outputs into, by name.
        """
        result: dict[str, Any] | None = self._entries.run(feeds, out) if outputs is None else None
        if result is not None or (result := self._other_run(feeds, outputs, out)) is not None:
            return result
        return self._serve(self._run_request(feeds, outputs), out)  # type: ignore[no-any-return]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes and gives what the original did: an array, a tuple of them, or a tree."""
        if not kwargs:
            result = self._entries.positional(*args)
        else:
            result = None if args else self._entries.named(kwargs)
        if result is not None or (result := self._other_call(args, kwargs)) is not None:
            return result
        return self._serve(self._call_request(args, kwargs), None)

    async def run_async(
        self, feeds: Feeds, outputs: Names = None, *, out: Out = None
    ) -> dict[str, Any]:
        """`run`, under trio or asyncio, without holding up the loop. It is always a checkpoint.

        When cancelled, a waiting request never starts and a running one stops at its next step.
        Nothing is written after this has raised. Raises `OverloadedError` past ``max_queue``.
        """
        result: dict[str, Any] | None = None
        if (variant := self._brief) is not None:
            await checkpoint()
            if outputs is None or _same_names(outputs, variant):
                entries = variant.brief_entries
                result = entries.run(feeds, out) if outputs or entries.is_default else None
        if result is None:
            result = await self._serve_async(self._run_request(feeds, outputs), out)
        return result

    async def call_async(self, /, *args: Any, **kwargs: Any) -> Any:
        """A call in the model's own convention, awaited and cancelled as `run_async` is."""
        if (variant := self._brief) is not None:
            await checkpoint()
            if (result := variant.brief_entries.call(args, kwargs)) is not None:
                return result
        return await self._serve_async(self._call_request(args, kwargs), None)

    def _other_run(self, feeds: Feeds, outputs: Names, out: Out) -> dict[str, Any] | None:
        for variant in self._programs.variants:
            if variant.entries.is_default if outputs is None else _same_names(outputs, variant):
                result: dict[str, Any] | None = variant.entries.run(feeds, out)
                if result is not None:
                    self._note_use(variant)
                    return result
        return None

    def _other_call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        for variant in self._programs.variants:
            entries = variant.entries
            if entries is not self._entries and (result := entries.call(args, kwargs)) is not None:
                self._note_use(variant)
                return result
        return None

    def _serve(self, request: Request, out: Out) -> Any:
        for variant in self._programs.variants if out is None else ():
            if variant.key == request.key:
                found = request.arguments(variant.recipe.note)
                if not isinstance(found, str) and (outputs := variant.direct(*found)) is not None:
                    self._note_use(variant)
                    return request.result(variant.recipe.note, outputs)
        variant, arguments = self._obtain(request)
        outputs = variant.executor.run(*arguments, out=_buffers(variant, out))
        return request.result(variant.recipe.note, outputs)

    async def _serve_async(self, request: Request, out: Out) -> Any:
        programs = self._programs
        variant, arguments = programs.find(request) or await self._compile_async(request)
        self._note_use(variant)
        executor = variant.executor
        is_brief = executor.is_brief(*arguments)
        self._brief = variant if is_brief and not variant.is_retired else None
        if variant.recipe.batched and not is_brief and out is None:
            outputs = await batching.submit(programs, variant, arguments)
        else:
            outputs = await executor.run_async(*arguments, out=_buffers(variant, out))
        return request.result(variant.recipe.note, outputs)

    async def _compile_async(self, request: Request) -> Match:
        await checkpoint()
        return await self._programs.compile_async(request)

    def _obtain(self, request: Request) -> Match:
        match = self._programs.obtain(request)
        self._note_use(match[0])
        return match

    def _note_use(self, variant: Variant) -> None:
        variant.used = next(_uses)
        self._entries = variant.entries if variant.entries.is_default else _NO_ENTRIES
        if variant.is_retired or (self._brief is not None and self._brief.is_retired):
            self._forget_latest()

    def _forget_latest(self) -> None:
        self._entries = _NO_ENTRIES
        self._brief = None

    def _warm_up(self, cancellation: Cancellation | None = None) -> None:
        """Compiles for ``warmup``, and runs it unless that could have an effect."""
        for feeds in self.options.warmup:
            if cancellation is not None:
                cancellation.check()
            variant, arguments = self._obtain(self._run_request(feeds, None))
            if variant.recipe.is_pure:
                variant.executor.run(*arguments, cancellation=cancellation)

    # Looking inside

    def statistics(self) -> Statistics:
        """Counts of runs and compilations, the state of the layout, and the sizes of its memory."""
        return self._programs.statistics()

    def explain(self, feeds: Feeds, outputs: Names = None) -> str | None:
        """Why running these feeds would compile, with a line for each Program; or None."""
        return self._programs.explain(self._run_request(feeds, outputs))

    def profile(self, feeds: Feeds, outputs: Names = None, *, runs: int = 5) -> Profile:
        """Runs a step at a time, and gives the median time of each step over ``runs``."""
        variant, arguments = self._obtain(self._run_request(feeds, outputs))
        return profile(variant.executor, arguments, runs)

    # Memory, state and weights

    def reserve(self, feeds: Feeds, outputs: Names = None) -> dict[str, tuple[int, ...] | None]:
        """Compiles and plans now for feeds like these, and keeps room for them until `trim`.

        Gives the outputs' shapes, with None for one that depends on the data.
        """
        variant, arguments = self._obtain(self._run_request(feeds, outputs))
        return dict(zip(variant.outputs, variant.executor.reserve(*arguments), strict=True))

    def trim(self) -> None:
        """Forgets the sizes seen and reserved, and gives idle memory back to the system."""
        for variant in self._programs.variants:
            variant.executor.trim()

    def stream(
        self, state: Mapping[str, str] | None = None, initial: Feeds | None = None
    ) -> Stream:
        """A sequence of runs in which some outputs become the next run's inputs.

        Args:
            state: Maps the name of an output to the name of the input that it feeds.
            initial: First values for those inputs. By default they start as zeros.
        """
        ties = as_dict(state, "state", "input names by output name")
        return self._stream(ties, as_dict(initial, "initial", "arrays by input name"))

    def _stream(self, ties: Mapping[str, str], initial: Feeds) -> Stream:
        return Stream(self, ties, initial)

    def update_weights(self, weights: Feeds) -> None:
        """Replaces weights by name without compiling. Each run sees the old set or the new."""
        raise InputError(f"{self.name} has no weights of its own to update.")

    # The end

    @property
    def is_closed(self) -> bool:
        """Whether `close` has been called."""
        return self._programs.is_closed

    def close(self) -> None:
        """Frees the model's memory, and cancels its async requests. Later calls raise."""
        self._programs.close()
        self._forget_latest()

    async def aclose(self) -> None:
        """`close`, and wait until nothing of the model is running, even if cancelled."""
        self.close()
        await self._programs.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<nativert.Model {self.name}{', closed' if self.is_closed else ''}>"


def _same_names(outputs: Sequence[str], variant: Variant) -> bool:
    return isinstance(outputs, (list, tuple)) and variant.outputs == list(outputs)


def _buffers(variant: Variant, out: Out) -> list[Data | None] | None:
    if out is None:
        return None
    for name in as_dict(out, "out", "arrays by output name"):
        if name not in variant.outputs:
            raise InputError(
                f"out has a buffer for {name!r}, but the outputs are {variant.outputs}."
                f"{suggestion(name, variant.outputs)}"
            )
    return [out.get(name) for name in variant.outputs]
