"""Complex arithmetic.

Kernels can move a complex64 but not compute with it. So views, indexing and joins need nothing
here, and arithmetic splits each element into its two floats.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from nativert import ops
from nativert.frontends.mutable import Mutable
from nativert.frontends.pt2.aten.promotion import Dims, Pair, operand, reduced
from nativert.frontends.pt2.aten.registry import COMPLEX, VIEWED, aten
from nativert.ir.dtypes import FLOAT32, DType
from nativert.ir.graph import Array, Operand
from nativert.ir.tracing import specialise

COMPLEX64, _HALF, _WHOLE = np.dtype("complex64"), np.dtype("uint32"), np.dtype("uint64")

on_complex = partial(aten, table=COMPLEX)


def _parts(z: Operand | complex) -> Pair:
    if isinstance(z, complex):
        return operand(z.real, FLOAT32), operand(z.imag, FLOAT32)
    if not isinstance(z, Array) or z.dtype != COMPLEX64:
        real = operand(z, FLOAT32)
        return real, ops.full(real.shape, 0, FLOAT32)
    bits = ops.bitcast(z, _WHOLE)
    low, high = (ops.bitcast(ops.cast(half, _HALF), FLOAT32) for half in (bits, bits >> 32))
    return low, high


@on_complex("complex")
def _joined(real: Array, imag: Array) -> Array:
    low, high = (ops.cast(ops.bitcast(x, _HALF), _WHOLE) for x in (real, imag))
    return ops.bitcast(low | high << 32, COMPLEX64)


def as_pairs(z: Array) -> Array:
    """The form that `signal` takes: a last axis of two, or of one for a real signal."""
    return ops.stack(_parts(z), -1) if z.dtype == COMPLEX64 else ops.unsqueeze(z, -1)


def from_pairs(x: Array) -> Array:
    """Undoes `as_pairs`."""
    parts = [ops.select(x, -1, index) for index in range(specialise(x.shape[-1]))]
    return _joined(*parts) if len(parts) == 2 else parts[0]


@on_complex("view_as_real", VIEWED)
def view_as_real(z: Mutable) -> Mutable:
    return z.view(as_pairs, lambda _, x: from_pairs(x))


@on_complex("view_as_complex", VIEWED)
def view_as_complex(x: Mutable) -> Mutable:
    return x.view(from_pairs, lambda _, z: as_pairs(z))


@aten("real", VIEWED)
def real(z: Mutable) -> Mutable:
    return view_as_real(z).select(-1, 0) if z.dtype == COMPLEX64 else z


@on_complex("imag", VIEWED)
def imag(z: Mutable) -> Mutable:
    return view_as_real(z).select(-1, 1)


@on_complex("_to_copy")
def _converted(z: Array, *, dtype: DType) -> Array:
    return _joined(*_parts(z)) if dtype == COMPLEX64 else ops.cast(_parts(z)[0], dtype)


@on_complex("to type_as", VIEWED)
def to(z: Mutable, other: Array | None = None, copy: bool = False, *, dtype: DType) -> Mutable:
    return z if z.dtype == dtype else Mutable.of(_converted(z.read(), dtype=dtype))


@on_complex("polar")
def polar(length: Array, angle: Array) -> Array:
    return _joined(length * ops.cos(angle), length * ops.sin(angle))


def _unary(names: str, function: Callable[[Array, Array], Array]) -> None:
    @on_complex(names)
    def adapter(z: Array) -> Array:
        return function(*_parts(z))


def _binary(names: str, function: Callable[[Array, Array, Array, Array], Pair]) -> None:
    @on_complex(names)
    def adapter(z: Operand, other: Operand) -> Array:
        return _joined(*function(*_parts(z), *_parts(other)))


def _quotient(a: Array, b: Array, c: Array, d: Array) -> Pair:
    length = ops.apply("hypot", c, d)
    c, d = c / length, d / length
    return (a * c + b * d) / length, (b * c - a * d) / length


_unary("abs", partial(ops.apply, "hypot"))
_unary("angle", lambda a, b: ops.apply("arctan2", b, a))
_unary("neg", lambda a, b: _joined(-a, -b))
_unary("conj _conj conj_physical _conj_physical", lambda a, b: _joined(a, -b))
_unary("exp", lambda a, b: polar(ops.exp(a), b))
_binary("add", lambda a, b, c, d: (a + c, b + d))
_binary("sub", lambda a, b, c, d: (a - c, b - d))
_binary("mul", lambda a, b, c, d: (a * c - b * d, a * d + b * c))
_binary("div", _quotient)


@on_complex("sum")
def total(z: Array, dim: Dims = None, keepdim: bool = False) -> Array:
    return _joined(*(ops.sum(part, reduced(z, dim), keepdim) for part in _parts(z)))
