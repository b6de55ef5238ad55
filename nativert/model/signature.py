"""A loaded model's inputs and outputs, and the checks of a call against them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nativert.frontends.source import TensorInfo
from nativert.ir.dtypes import Data
from nativert.model.conversion import as_array, as_names, converted
from nativert.model.options import Feeds, suggestion
from nativert_executor import InputError

if TYPE_CHECKING:
    from nativert.ir.tracing import Argument


class Signature:
    """Checks names and dtypes on each call. Shapes are left to the guards until those fail."""

    def __init__(
        self, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo], mutated: frozenset[str]
    ) -> None:
        self.inputs = {info.name: info for info in inputs}
        self.outputs = tuple(info.name for info in outputs)
        self.mutated = mutated
        self._distinct = tuple(dict.fromkeys(self.outputs))

    def accept(self, feeds: Feeds) -> dict[str, Any]:
        """The feeds in the model's order, with its dtypes."""
        if type(feeds) is not dict and not isinstance(feeds, Mapping):
            raise InputError(
                f"run takes a dict with the inputs {list(self.inputs)}; got "
                f"{type(feeds).__name__}. To pass arrays by position, call the model: model(x)."
            )
        accepted = {}
        for name, info in self.inputs.items():
            value = feeds.get(name)
            if type(value) is np.ndarray and value.dtype == info.dtype and value.flags.carray:
                accepted[name] = value
            elif value is not None:
                accepted[name] = self._convert(info, value)
            elif not info.optional:
                self._check_names(feeds)
                missing = [i for i in self.inputs.values() if feeds.get(i.name) is None]
                listed = " and ".join(describe(i) for i in missing if not i.optional)
                raise InputError(f"the call has no value for {listed}.")
        if len(accepted) != len(feeds):
            self._check_names(feeds)
        if self.mutated:
            self._check_mutated(accepted)
        return accepted

    def _check_names(self, feeds: Feeds) -> None:
        for name in feeds:
            if name not in self.inputs:
                raise InputError(
                    f"the model has no input {name!r}; its inputs are {list(self.inputs)}."
                    f"{suggestion(name, [n for n in self.inputs if n not in feeds])}"
                )

    def _convert(self, info: TensorInfo, value: Any) -> Any:
        what = f"input {info.name!r}"
        if info.dtype.hasobject:
            return value
        if info.name not in self.mutated:
            return converted(value, info.dtype, what)
        array = as_array(value, what)
        if array.dtype != info.dtype or isinstance(value, list | tuple | np.generic | float | int):
            got = array.dtype if array.dtype != info.dtype else type(value).__name__
            raise InputError(
                f"{what} is updated in place, so it must be an array of {info.dtype}; got {got}. "
                "A converted copy would lose the update."
            )
        return array

    def _check_mutated(self, arrays: Mapping[str, Any]) -> None:
        for name in self.mutated & arrays.keys():
            if not arrays[name].flags.writeable:
                raise InputError(f"input {name!r} is updated in place, but it is read-only.")
            for other, array in arrays.items():
                if other != name and np.shares_memory(array, arrays[name]):
                    raise InputError(
                        f"input {name!r} is updated in place, but it overlaps input {other!r}. "
                        "Pass a copy of one of them."
                    )

    def by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Feeds for a call by position and keyword."""
        feeds = dict(zip(self.inputs, args, strict=False), **kwargs)
        if len(feeds) != len(args) + len(kwargs):
            raise InputError(
                f"the model takes the inputs ({', '.join(self.inputs)}); got {len(args)} by "
                f"position and {list(kwargs)} by name."
            )
        if args and type(args[0]) is dict and args[0].keys() & self.inputs.keys():
            raise InputError("a call takes arrays. For a dict of inputs, use model.run(feeds).")
        return feeds

    def selected(self, outputs: Sequence[str] | None) -> tuple[str, ...]:
        """The names to compute, each of them once."""
        return self._distinct if outputs is None else as_names(outputs)

    def argument(self, name: str, value: Any) -> Argument:
        """An accepted input as a trace takes it, once its shape has been checked."""
        from nativert.ir.tracing import Argument

        info = self.inputs[name]
        if info.dtype.hasobject:
            box = np.empty((), object)
            box[()] = value
            return Argument(name, box, ())
        declared = (None,) * value.ndim if info.shape is None else info.shape
        if not _fits(declared, value.shape):
            raise InputError(
                f"input {name!r} must be {_type(info)}; got shape {list(value.shape)}."
                f"{_advice(info, value)}"
            )
        axes = (f"{name}.shape[{i}]" if axis is None else axis for i, axis in enumerate(declared))
        return Argument(name, value, tuple(axes))


def describe(info: TensorInfo) -> str:
    """An input as errors speak of it."""
    return f"input {info.name!r} ({_type(info)})"


def spelt(shape: Sequence[int | str | None] | None) -> str:
    """A declared shape as text."""
    return "any" if shape is None else f"[{', '.join('?' if n is None else str(n) for n in shape)}]"


def _type(info: TensorInfo) -> str:
    return str(info.dtype) if info.shape is None else f"{info.dtype} with shape {spelt(info.shape)}"


def _fits(declared: Sequence[int | str | None], shape: Sequence[int]) -> bool:
    return len(declared) == len(shape) and all(
        axis == length for axis, length in zip(declared, shape, strict=True) if type(axis) is int
    )


def _advice(info: TensorInfo, value: Data) -> str:
    declared, shape = info.shape or (), value.shape
    if _fits(declared, (1, *shape)):
        return f"\nAdd a batch axis: {info.name}[None]."
    if value.ndim == 4 and _fits(declared, (shape[0], shape[3], shape[1], shape[2])):
        return f"\nMove the channels first: {info.name}.transpose(0, 3, 1, 2)."
    return ""
