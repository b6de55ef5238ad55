"""The caller's arrays: each is an input of the Program, and some are written back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from nativert import ops
from nativert.frontends.mutable import Mutable
from nativert.frontends.numpy import layouts
from nativert.frontends.numpy.functions.strides import strided
from nativert.frontends.numpy.places import Place, applied
from nativert.frontends.numpy.recording import Retry, recording, refuse
from nativert.frontends.numpy.tensor import Memory, Tensor
from nativert.ir import tracing
from nativert.ir.dtypes import Data
from nativert.ir.graph import Array, Weight


class Frozen(bytes):
    """The memory of a `nativert.constant`, which nothing can write to."""


def frozen(array: Data) -> Data:
    """A read-only copy that is compiled as a weight."""
    return np.ndarray(array.shape, array.dtype, Frozen(array.tobytes()))


def _outermost(value: Array) -> Mutable:
    return Mutable(Memory(value, tracing.current().blocks[0]), (), value.shape, value.dtype)


def lift_scalar(place: Place) -> Tensor:
    state = recording()
    value = state.input(applied(np.asarray, place, text=place.text))
    state.scalars.add(value)
    return Tensor(_outermost(value), is_scalar=True, place=place)


def lift_array(place: Place) -> Tensor:
    state = recording()
    array = state.value(place)
    if isinstance(array.base, Frozen) and array.dtype.isnative:
        state.same(place)
        source = Weight(place.text, array.shape, array.dtype, array.view)
        return Tensor(_outermost(ops.weight(source)), is_read_only=True, place=place)
    group = next((group for group in state.call.overlapping if place in group), (place,))
    whole = applied(_span, *group, text=" and ".join(p.text for p in group))
    whole = place if len(group) == 1 else whole
    if whole not in state.memories:
        state.memories[whole] = _outermost(state.input(whole))
    mutable = state.memories[whole]
    if len(group) > 1:
        mutable = _part(mutable, *state.equal(applied(_geometry, *group))[group.index(place)][1:])
    state.arrays[place] = Tensor(mutable, layouts.of_array(array), place=place, owner=place)
    return state.arrays[place]  # type: ignore[no-any-return]


def _start(arrays: Sequence[Data]) -> int:
    return min(byte_bounds(array)[0] for array in arrays)


def _geometry(*arrays: Data) -> list[tuple[Any, ...]]:
    """For each array: its dtype, its shape, and in bytes its offset in the span and its strides."""
    return [(a.dtype, a.shape, a.ctypes.data - _start(arrays), a.strides) for a in arrays]


def _span(*arrays: Data) -> Data:
    """One vector over all the memory of arrays that overlap."""
    anchor = max(arrays, key=lambda array: array.flags.writeable)
    start, end = _start(arrays), max(byte_bounds(array)[1] for array in arrays)
    first = as_strided(anchor, (2,), (start - anchor.ctypes.data,))[1:]
    return as_strided(first, ((end - start) // anchor.itemsize,), (anchor.itemsize,))


def _part(span: Mutable, shape: Sequence[int], offset: int, strides: Sequence[int]) -> Mutable:
    start, *steps = (n // span.dtype.itemsize for n in (offset, *strides))
    return span.view(lambda base: strided(base, tuple(shape), tuple(steps), start))


def write_back() -> None:
    """Ends a pass: what was written goes back to the caller, under guards on what it overlaps."""
    state = recording()
    for place, tensor in state.arrays.items():
        tensor.memory.check_readable()
        if tensor.memory.value is tensor.memory.first:
            continue
        for other, its in state.arrays.items():
            if its.memory is not tensor.memory and state.same(
                applied(np.may_share_memory, place, other)
            ):
                _merge(place, other)
        tracing.write_back(tensor.memory.first, tensor.memory.value)
    if state.needs_strides:
        for place in state.arrays:
            if not state.same(place.attribute("flags").attribute("c_contiguous")):
                state.equal(place.attribute("strides"))
    if state.needs_shapes:
        for parameter in state.parameters.values():
            for length in parameter.shape:
                tracing.specialise(length)


def _merge(a: Place, b: Place) -> None:
    """Has the function traced again with two arrays as views of one memory."""
    state = recording()
    groups = state.call.overlapping
    joined = [group for group in groups if a in group or b in group]
    members = tuple(dict.fromkeys([a, b, *(place for group in joined for place in group)]))
    geometry, dtype = _geometry(*map(state.value, members)), state.value(a).dtype
    for own, _, offset, strides in geometry:
        if own != dtype or any(n % dtype.itemsize for n in (offset, *strides)):
            refuse(
                f"{a.text} is written, and overlaps {b.text} as elements of another kind",
                "Pass a copy of one of them.",
            )
    groups[:] = [*(group for group in groups if group not in joined), members]
    state.call.inputs.clear()
    raise Retry
