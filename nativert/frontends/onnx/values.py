"""What an ONNX value is while a graph is traced.

A numeric tensor is an Array, and an empty optional is None. A sequence is `Items` if its length is
known, or `Stacked` if its tensors are known to be alike. Anything else is `Opaque`: a Python object
that only host steps can look into.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import onnx

from nativert import ops
from nativert.ir.dtypes import Data, DType
from nativert.ir.graph import Array
from nativert.ir.tracing import located
from nativert_executor.errors import ModelError


@dataclass(frozen=True)
class Items:
    """A sequence of tensors."""

    arrays: tuple[Array, ...]
    dtype: DType


@dataclass(frozen=True)
class Stacked:
    """A sequence whose tensors lie along the first axis of one array."""

    array: Array


@dataclass(frozen=True)
class Opaque:
    """A value of an ONNX type, held by a scalar of dtype object, or known already (strings)."""

    content: Array | Data
    type: onnx.TypeProto


Value: TypeAlias = Array | Items | Stacked | Opaque | None


def integers(x: Array | tuple[int, ...]) -> tuple[int, ...]:
    """Integers that decide the graph's structure, whether an input or an attribute gave them."""
    return x if isinstance(x, tuple) else tuple(int(item) for item in ops.concrete(x).ravel())


def scalar(x: Array) -> Array:
    """A tensor of one element, without its axes."""
    return ops.reshape(x, ())


def one_of(name: str, value: str, *choices: str) -> str:
    """An attribute that must be one of a few words."""
    if value not in choices:
        raise ModelError(located(f"its {name} must be {' or '.join(choices)}; got {value!r}"))
    return value


def known(data: Data) -> Value:
    """A constant of numbers or strings."""
    if data.dtype.hasobject:
        return Opaque(data, onnx.helper.make_tensor_type_proto(onnx.TensorProto.STRING, data.shape))
    return ops.constant(data)
