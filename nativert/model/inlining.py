"""A loaded model as a jitted function sees it: calling it adds its graph to the caller's."""

from __future__ import annotations

from typing import Any

import numpy as np

from nativert import ops
from nativert.frontends.numpy import trees
from nativert.frontends.numpy.conversion import Outside, read
from nativert.frontends.numpy.places import Place
from nativert.frontends.numpy.recording import recording, refuse
from nativert.frontends.numpy.symbolic import traced
from nativert.frontends.numpy.tensor import Tensor
from nativert.frontends.source import TensorInfo
from nativert.ir import tracing
from nativert.ir.graph import Array
from nativert.ir.sizes import Size
from nativert.model.base import Names
from nativert.model.loaded import LoadedModel
from nativert.model.options import Feeds
from nativert.model.signature import describe


class Inlined(Outside):
    """Stands for the model at a place. Updating its weights, or closing it, fails a guard."""

    __place__: Place

    def __init__(self, place: Place) -> None:
        self._model: LoadedModel = recording().same(place)
        self.__place__, self.__kind__ = place, type(self._model)

    def __getattr__(self, name: str) -> Any:
        if name not in ("inputs", "outputs", "metadata", "name") and hasattr(self._model, name):
            refuse(
                f"{self.__place__.text}.{name} cannot be compiled", "Call the model, or its run."
            )
        return getattr(self._model, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        model = self._model
        args, kwargs = trees.mapped((args, kwargs), lambda leaf: leaf)
        return model.presented(self.run(model.convention.feeds(args, kwargs)))

    def run(self, feeds: Feeds, outputs: Names = None) -> dict[str, Any]:
        return traced(self.__place__.text, self._build, dict(feeds), outputs)  # type: ignore[no-any-return]

    def _build(self, feeds: Feeds, outputs: Names) -> dict[str, Any]:
        state, model, place = recording(), self._model, self.__place__
        source, names = model.source, model.signature.selected(outputs)
        if source.state or source.mutated:
            refuse(f"{place.text} keeps state or writes to its inputs, so it cannot be inlined")
        if model.options.precision != state.call.precision:
            refuse(
                f"{place.text} has the precision {model.options.precision!r}",
                "Give jit the same one.",
            )
        state.same(place.attribute("is_closed"))
        state.call.replaced.update(
            state.same(place.attribute("replaced", f"the weights of {place.text}"))
        )
        given = {name: read(value) for name, value in feeds.items() if value is not None}
        # The model's own checks of names and kinds are made on arrays that have no elements.
        model.signature.accept({name: np.empty(0, x.dtype) for name, x in given.items()})
        lengths: dict[str, Size] = {}
        arrays = {
            i.name: _fitted(i, given[i.name], lengths) for i in source.inputs if i.name in given
        }
        results = source.function(arrays, names)
        return {name: Tensor.new(x) for name, x in zip(names, results, strict=True)}


def _fitted(info: TensorInfo, x: Array, lengths: dict[str, Size]) -> Array:
    """An input with the dtype and the shape that the model declares."""
    message = f"the model needs {describe(info)}; got shape {tracing.describe(x.shape)}"
    if info.shape is not None:
        ops.require(len(info.shape) == x.ndim, message)
        needed = [
            n if axis is None else lengths.setdefault(axis, n) if isinstance(axis, str) else axis
            for axis, n in zip(info.shape, x.shape, strict=True)
        ]
        x = ops.with_shape(
            x, tuple(ops.same_size(a, b, message) for a, b in zip(needed, x.shape, strict=True))
        )
    result = ops.cast(x, info.dtype)
    if x.dtype.kind in "iu" and not np.can_cast(x.dtype, info.dtype):
        is_kept = ops.equal(ops.cast(result, x.dtype), x)
        ops.check(
            ops.all(is_kept), f"input {info.name!r} has a value that {info.dtype} cannot hold"
        )
    return result
