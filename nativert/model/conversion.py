"""Makes plain arrays, dicts and names of what a caller gave, without changing what it means."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from nativert.ir.dtypes import Data, DType
from nativert_executor import InputError, MemoryLimitError

_PYTHON = (list, tuple, range, int, float)


def as_dict(value: Any, what: str, needed: str) -> dict[str, Any]:
    """None stands for an empty one. ``needed`` says what it should hold."""
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"{what} must be a dict of {needed}; got {type(value).__name__}.")
    return dict(value or {})


def as_names(outputs: Any) -> tuple[str, ...]:
    """The outputs that a caller asked for, each of them once."""
    is_list = isinstance(outputs, Collection) and not isinstance(outputs, str)
    if not is_list or len(outputs) == 0 or not all(isinstance(name, str) for name in outputs):
        raise InputError(f"outputs must be a list of names, or None for all; got {outputs!r:.80}.")
    return tuple(dict.fromkeys(outputs))


def as_array(value: Any, what: str) -> Data:
    """A view where that is possible. ``what`` names the value in errors."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        raise InputError(f"{what} has masked elements. Give them values with its filled().")
    try:
        if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
            return np.asarray(value)
        return _shared(value)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise InputError(f"{what} cannot be made into an array: {error}") from error


def _shared(tensor: Any) -> Data:
    tensor = tensor.detach() if hasattr(tensor, "detach") else tensor
    if str(getattr(tensor, "dtype", "")) == "torch.bfloat16":  # which NumPy's DLPack refuses
        import ml_dtypes

        bits = np.from_dlpack(tensor.view(sys.modules["torch"].int16))
        return np.asarray(bits.view(ml_dtypes.bfloat16))
    return np.asarray(tensor) if hasattr(tensor, "__array__") else np.from_dlpack(tensor)


def converted(value: Any, dtype: DType, what: str) -> Data:
    """Converts among floats, and among integers and bools. Python's integers also suit floats."""
    try:
        return _converted(value, dtype, what)
    except MemoryError as error:
        raise MemoryLimitError(f"there is no room for a plain copy of {what}: {error}") from None


def _converted(value: Any, dtype: DType, what: str) -> Data:
    array = as_array(value, what)
    if array.dtype == dtype:
        flags = array.flags
        return array if flags.c_contiguous and flags.aligned else array.copy()
    if array.dtype.char in "efd" and dtype.char in "efd":  # NumPy's own floats report overflow
        with suppress(FloatingPointError):  # and then the general way finds the value to blame
            return _narrowed(array, dtype)
    given, needed = _kind(array.dtype), _kind(dtype)
    is_python = isinstance(value, _PYTHON)
    widens = (given, needed) == ("real", "complex") or (is_python and given == "whole")
    if given != needed and not widens and not (is_python and array.size == 0):
        if given == "other":
            is_text = array.ndim == 0 and not isinstance(value, np.ndarray)
            got = f"{value!r:.60}" if is_text else f"an array of {array.dtype}"
            raise InputError(f"{what} must be an array of numbers that fit {dtype}; got {got}.")
        raise InputError(
            f"{what} must be {dtype}; got {array.dtype}. "
            f"If those are the values that the model needs, pass array.astype({dtype.name!r})."
        )
    if array.size == 0 or np.can_cast(array.dtype, dtype):
        return array.astype(dtype, order="C")
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C")
    if needed == "whole":
        lost = result != array
    elif np.isfinite(result).all():
        return result
    else:
        lost = np.isfinite(array) & ~np.isfinite(result)
    if lost.any():
        raise InputError(f"{what} must be {dtype}, which cannot hold its value {array[lost][0]}.")
    return result


@np.errstate(all="ignore", over="raise")
def _narrowed(array: Data, dtype: DType) -> Data:
    return array.astype(dtype, order="C")


def _kind(dtype: DType) -> str:
    # ml_dtypes' types have no kind of their own, so those go by name.
    name = dtype.name if dtype.kind == "V" else ""
    if dtype.kind in "biu" or "int" in name:
        return "whole"
    if dtype.kind == "f" or "float" in name:
        return "real"
    return "complex" if dtype.kind == "c" else "other"
