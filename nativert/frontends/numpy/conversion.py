"""Turns whatever NumPy accepts as an array, a size or an axis into the graph's own terms."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from nativert import ops
from nativert.frontends.numpy.numbers import Number
from nativert.frontends.numpy.places import Place, applied
from nativert.frontends.numpy.recording import recording, refuse
from nativert.frontends.numpy.symbolic import Symbolic
from nativert.frontends.numpy.tensor import Tensor
from nativert.ir.dtypes import FLOAT64, INT64, DType, is_native
from nativert.ir.graph import Array
from nativert.ir.sizes import Shape, Size

_PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "f": float}


class Outside:
    """Stands for an object of the class ``__kind__``, which the caller has at ``__place__``."""

    __slots__ = ()
    __place__: Place | None
    __kind__: type


def checked(dtype: Any) -> DType:
    """A dtype that kernels can compute with."""
    result: DType = np.dtype(dtype)
    if not is_native(result):
        refuse(f"arrays of {result} cannot be compiled")
    return result.newbyteorder("=") if not result.isnative else result


def python_type(value: Any) -> type | None:
    """bool, int or float, if the value is or stands for a Python number."""
    if isinstance(value, Tensor):
        return _PYTHON_TYPES[value.dtype.kind] if value.is_weak else None
    if isinstance(value, Number):
        return value.kind
    if isinstance(value, np.generic):
        return None
    return next((kind for kind in (bool, int, float) if isinstance(value, kind)), None)


def kind_of(value: Any) -> type:
    """The class of what a value stands for."""
    if isinstance(value, Number | Tensor) and (kind := python_type(value)):
        return kind
    if isinstance(value, Tensor):
        return value.dtype.type if value.is_scalar else np.ndarray
    is_stand_in = isinstance(value, Outside) or hasattr(type(value), "__kind__")
    return value.__kind__ if is_stand_in else type(value)


def read(value: Any, dtype: DType | None = None) -> Array:
    """``np.asarray(value, dtype)``, as it is now."""
    if isinstance(value, Number):
        return value.array(np.dtype(value.kind) if dtype is None else dtype)
    if isinstance(value, Tensor | Array):
        result = value.read() if isinstance(value, Tensor) else value
    elif isinstance(value, Outside) and (place := _numbers_at(value.__place__)):
        checked(recording().value(place := applied(np.array, place, dtype, text=place.text)).dtype)
        result = recording().input(place)
    elif _has_symbols(value):
        parts = [read(part, dtype) for part in value]
        common = np.result_type(*(part.dtype for part in parts))
        result = ops.stack([ops.cast(part, common) for part in parts])
    else:
        data = np.array(value, dtype)
        result = ops.constant(data, checked(data.dtype))
    return result if dtype is None else ops.cast(result, dtype)


def _numbers_at(place: Place | None) -> Place | None:
    """The place, if it has a list of Python numbers: one input, however long it is."""
    first = None if place is None else recording().value(place)
    while type(first) is list and first:
        first = first[0]
    return place if type(first) in (bool, int, float) else None


def _has_symbols(value: Any) -> bool:
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | range):
        return any(isinstance(x, Symbolic | Outside) or _has_symbols(x) for x in value)
    if isinstance(value, Outside):
        name = value.__place__.text if value.__place__ else "an object"
        if value.__kind__ is np.ndarray:
            refuse(f"{name} cannot be compiled: its dtype is not bool, integer or real")
        refuse(
            f"{name} is a {value.__kind__.__name__}, and not a plain NumPy array of numbers",
            "Convert it with np.asarray.",
        )
    return False


def tensor(value: Any) -> Tensor:
    """``np.asarray(value)``, which is the value itself if it is an array."""
    if isinstance(value, Tensor) and not value.is_scalar:
        return value
    return Tensor.new(read(value))


def python_int(x: Array) -> Tensor:
    """``int(x)``. It has 64 bits, so a value that needs more fails the run rather than wrapping."""
    x = ops.reshape(x, ())
    result = ops.cast(x, INT64)
    if not np.can_cast(x.dtype, INT64):
        fits = result >= 0 if x.dtype.kind == "u" else ops.absolute(ops.cast(x, FLOAT64)) < 2.0**63
        ops.check(fits, "a NaN, an infinity or a number past 2**63 cannot be made a Python int")
    return Tensor.weak(result)


def promoted(*values: Any) -> list[Array]:
    """The values in the dtype that NumPy gives them together. Python numbers are weak."""
    kept = [x if python_type(x) else read(x) for x in values]
    samples = [kind() if (kind := python_type(x)) else x.dtype for x in kept]
    dtype = np.result_type(*samples)
    return [read(x, dtype) for x in kept]


def common(*arrays: Array) -> list[Array]:
    dtype = np.result_type(*(x.dtype for x in arrays))
    return [ops.cast(x, dtype) for x in arrays]


def size(value: Any) -> Size:
    """An integer, kept symbolic. One that depends on data ends a segment."""
    if isinstance(value, Number):
        return value.size()
    if isinstance(value, Tensor) and value.dtype.kind in "iu" and not value.is_decidable:
        return ops.as_sizes(ops.reshape(read(value, INT64), ()))[0]
    return operator.index(value)


def is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) or (
        isinstance(value, Tensor | np.ndarray) and value.ndim > 0
    )


def shape(value: Any) -> Shape:
    return tuple(map(size, value)) if is_sequence(value) else (size(value),)


def axes(value: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, value if is_sequence(value) else [value]))
