"""The element types that kernels compute with."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Data: TypeAlias = NDArray[Any]

BOOL, INT32, INT64 = np.dtype(bool), np.dtype("int32"), np.dtype("int64")
FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")


def is_float(dtype: DType) -> bool:
    return dtype.type.__name__ in ("float32", "float64", "float16", "bfloat16")  # `name` is slow


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_native(dtype: DType) -> bool:
    """Whether kernels can do arithmetic on it. Other types of 1 to 8 bytes can only be moved."""
    return dtype.kind in "biu" or is_float(dtype)


def widened(dtype: DType) -> DType:
    """The type that sums of ``dtype`` are accumulated in."""
    return FLOAT32 if is_float(dtype) and dtype.itemsize < 4 else dtype


def identity(operation: str, dtype: DType) -> float:
    """The value that a reduction by ``operation`` starts from."""
    if operation in ("add", "multiply"):
        return int(operation == "multiply")
    if is_integer(dtype):
        return np.iinfo(dtype).min if operation == "maximum" else np.iinfo(dtype).max
    if dtype == BOOL:
        return operation == "minimum"
    return -np.inf if operation == "maximum" else np.inf
