"""A model that was read from a file."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from nativert.cache.residue import release_heap
from nativert.frontends.source import Convention, Source, TensorInfo
from nativert.ir.graph import Weight
from nativert.model import conventions
from nativert.model.base import Model, Names
from nativert.model.compiling import prove_rows
from nativert.model.conversion import as_dict, converted
from nativert.model.options import Feeds, Options, suggestion
from nativert.model.requests import Entries, Request, Traced
from nativert.model.samples import Sampler
from nativert.model.signature import Signature
from nativert.model.stored import Stored
from nativert_executor import Cancellation, Error, ExecutionError, Executor, InputError, Planner
from nativert_executor.loops import running_loop

if TYPE_CHECKING:
    from nativert.cache.shelf import Shelf
    from nativert.ir.graph import Array
    from nativert.model.references import Origin


class LoadedModel(Model):
    """Its `source` is used only to trace, and to find weights by name."""

    def __init__(
        self,
        name: str,
        source: Source,
        options: Options,
        *,
        planner: Planner | None = None,
        origin: Origin | None = None,
        shelf: Shelf | None = None,
    ) -> None:
        super().__init__(name, options, planner)
        self._source: Source | None = source
        self._origin = origin
        self._inputs, self._outputs = source.inputs, source.outputs
        self._metadata = MappingProxyType(dict(source.metadata))
        self.signature = Signature(source.inputs, source.outputs, source.mutated)
        self.convention: Convention = source.convention or conventions.Plain(self.signature)
        if shelf is not None:
            model: Any = weakref.proxy(self)  # or only the cycle collector could free the weights
            request_for = partial(FeedsRequest, model, is_call=False)
            self._programs.stored = Stored(shelf, options, request_for)

    @property
    def source(self) -> Source:
        """What the front end read. A jitted function inlines the model through this."""
        source = self._source
        self._programs.check_open()
        assert source is not None
        return source

    @property
    def replaced(self) -> Mapping[Weight, Weight]:
        """The weights that have been updated. Each update makes a new mapping."""
        return self._programs.replaced

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._outputs

    @property
    def metadata(self) -> Mapping[str, str]:
        return self._metadata

    @property
    def weights(self) -> dict[str, TensorInfo]:
        """The names, dtypes and shapes that `update_weights` takes."""
        return {n: TensorInfo(n, w.dtype, w.shape) for n, w in self.source.weights.items()}

    @property
    def _default_outputs(self) -> Names:
        return self.signature.outputs

    def _run_request(self, feeds: Feeds, outputs: Names) -> FeedsRequest:
        return FeedsRequest(self, feeds, outputs, is_call=False)

    def _call_request(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Request:
        return FeedsRequest(self, self.convention.feeds(args, kwargs), None, is_call=True)

    def presented(self, outputs: Mapping[str, Any]) -> Any:
        """The result of a call, from all the outputs by name."""
        return self.convention.result([outputs[name] for name in self.signature.outputs])

    def _warm_up(self, cancellation: Cancellation | None = None) -> None:
        if self.options.max_batch > 1 and not self.options.warmup:
            # If made-up inputs do not suit the model, the first real ones decide.
            with suppress(InputError, ExecutionError):
                stored, prove = self._programs.stored, self._prove_rows
                self._programs.can_batch = stored.shelf.fact("rows", prove) if stored else prove()
        super()._warm_up(cancellation)

    def _prove_rows(self) -> bool:
        graph = self._run_request(Sampler(self, batch=2).first(), None).trace().graph
        return bool(prove_rows(graph, insist=True))

    def update_weights(self, weights: Feeds) -> None:
        known = self.source.weights
        changes: dict[Weight, Weight] = {}
        for name, value in as_dict(weights, "weights", "arrays by name").items():
            if name not in known:
                raise InputError(
                    f"the model has no weight {name!r}; model.weights lists them."
                    f"{suggestion(name, list(known))}"
                )
            old = known[name]
            array = converted(value, old.dtype, f"weight {name!r}").copy()
            if array.shape != old.shape:
                raise InputError(
                    f"weight {name!r} must have shape {list(old.shape)}; got {list(array.shape)}."
                )
            if old in changes and changes[old].read().tobytes() != array.tobytes():
                raise InputError(
                    f"weights {changes[old].name!r} and {name!r} are tied, so they must be equal."
                )
            array.flags.writeable = False
            changes[old] = Weight(name, old.shape, old.dtype, array.view)
        self._programs.replace_weights(changes)
        self._forget_latest()

    def close(self) -> None:
        super().close()
        self._source = self._origin = None
        if running_loop() is None:  # it can take milliseconds, so `aclose` has a thread do it
            release_heap()

    def __nativert_lift__(self, place: Any) -> Any:
        from nativert.model.inlining import Inlined

        return Inlined(place)

    def __reduce__(self) -> tuple[Any, ...]:
        from nativert.model.references import reference

        self._programs.check_open()
        return reference(self, self._origin)


class FeedsRequest(Request):
    """A call to a loaded model. Its Programs differ in which inputs and outputs they have."""

    __slots__ = ("_feeds", "_is_call", "_model", "_names", "_strided", "key")

    def __init__(self, model: LoadedModel, feeds: Feeds, outputs: Names, *, is_call: bool) -> None:
        signature = model.signature
        self._model, self._is_call = model, is_call
        self._feeds, self._names = signature.accept(feeds), signature.selected(outputs)
        self.key = tuple(self._feeds), self._names
        # Kernels write only to plain arrays, so others get their update through a copy.
        self._strided = {}
        for name in signature.mutated:
            if name in self._feeds and not self._feeds[name].flags.carray:
                self._strided[name] = self._feeds[name]
                self._feeds[name] = self._feeds[name].copy()

    def arguments(self, note: None) -> Sequence[Any]:
        return tuple(self._feeds.values())

    def trace(self) -> Traced:
        from nativert.ir import tracing

        signature, source, names = self._model.signature, self._model.source, self._names

        def function(*arrays: Array) -> dict[str, Array]:
            feeds = dict(zip(self._feeds, arrays, strict=True))
            return dict(zip(names, source.function(feeds, names), strict=True))

        arguments = [signature.argument(name, value) for name, value in self._feeds.items()]
        if self._model._programs.values_vary:
            with suppress(Error):  # what follows a branch may need to know which one was taken
                graph = tracing.trace(function, arguments, values_vary=True)
                return Traced(graph, self.arguments(None))
        return Traced(tracing.trace(function, arguments), self.arguments(None))

    def result(self, note: None, outputs: Sequence[Any]) -> Any:
        for name, array in self._strided.items():
            np.copyto(array, self._feeds[name])
        named = dict(zip(self._names, outputs, strict=True))
        return self._model.presented(named) if self._is_call else named

    def entries(self, note: None, executor: Executor, *, brief: bool) -> Entries:
        model, inputs = self._model, list(self._feeds)
        if model.signature.mutated:  # the entries would not look for overlaps
            return Entries()
        if self._names != model.signature.outputs:
            return Entries(executor.entry(inputs, self._names, brief=brief), is_default=False)
        return conventions.entries(executor, inputs, self._names, model.convention, brief=brief)

    def differs(self, key: Hashable) -> str:
        assert isinstance(key, tuple)
        if key[0] != tuple(self._feeds):
            return f"it takes the inputs {list(key[0])}, and this call has {list(self._feeds)}"
        return f"it gives the outputs {list(key[1])}, and this call asks for {list(self._names)}"
