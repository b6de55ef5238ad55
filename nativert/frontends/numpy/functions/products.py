"""Products of arrays, other than the ufunc matmul."""

from __future__ import annotations

from functools import reduce
from string import ascii_letters
from typing import Any

import numpy as np

from nativert import ops
from nativert.frontends.numpy import conversion, layouts
from nativert.frontends.numpy.conversion import common
from nativert.frontends.numpy.functions.table import implements, result_dtype
from nativert.frontends.numpy.functions.ufuncs import compute
from nativert.frontends.numpy.probing import probe
from nativert.frontends.numpy.recording import refuse
from nativert.frontends.numpy.tensor import Tensor
from nativert.ir import sizes, tracing
from nativert.ir.dtypes import BOOL, INT64, DType
from nativert.ir.graph import Array
from nativert.ops.indexing import diagonal


def _summed(equation: str, *operands: Array) -> Array:
    operands = tuple(common(*operands))
    if operands[0].dtype == BOOL:
        return ops.einsum(equation, *(ops.cast(x, INT64) for x in operands)) > 0
    return ops.einsum(equation, *operands)


@implements(np.einsum)
def _einsum(
    subscripts: Any, *operands: Tensor, dtype: DType | None = None, optimize: Any = False
) -> Tensor:
    if not isinstance(subscripts, str):
        refuse(
            "np.einsum with lists of axes cannot be compiled", "Give the subscripts as a string."
        )
    first = operands[0]
    result = _summed(subscripts, *(conversion.read(x, dtype) for x in operands))
    inputs = subscripts.partition("->")[0].replace("...", "").strip()
    if (
        len(operands) == 1
        and result.ndim
        and result.ndim == first.ndim - len(inputs) + len(set(inputs))
    ):
        # Where nothing is summed, NumPy gives a view.
        return first.alias(first.mutable.view(lambda x: ops.einsum(subscripts, x)), layouts.UNKNOWN)
    layout = probe(np.einsum, (subscripts, *operands), {"optimize": optimize}, result.shape)
    return Tensor.new(result, layout, is_scalar=not result.ndim)


@implements(np.tensordot, np.linalg.tensordot, gives_scalars=False)
def _tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    if not conversion.is_sequence(axes):
        axes = range(-int(axes), 0), range(int(axes))
    left, right = ascii_letters[: a.ndim], list(ascii_letters[a.ndim : a.ndim + b.ndim])
    for i, j in zip(*map(conversion.axes, axes), strict=True):
        shapes = f"{tracing.describe(a.shape)} and {tracing.describe(b.shape)}"
        ops.same_size(a.shape[i], b.shape[j], f"the shapes {shapes} are not aligned")
        right[j] = left[i]
    kept = [c for c in (*left, *right) if (c in left) != (c in right)]
    return _summed(f"{left},{''.join(right)}->{''.join(kept)}", a, b)


@implements(np.dot)
def _dot(a: Array, b: Array) -> Any:
    if not (a.ndim and b.ndim):
        return compute(np.multiply, a, b)
    return ops.matmul(*common(a, b)) if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: list[Array]) -> Any:
    return reduce(_dot, arrays)


@implements(np.linalg.matmul)
def _matmul(x1: Array, x2: Array) -> Any:
    return compute(np.matmul, x1, x2)


@implements(np.linalg.matrix_power)
def _matrix_power(a: Array, n: int) -> Array:
    if n < 0:
        refuse("a negative power of a matrix cannot be compiled")
    if n == 0:
        return ops.cast(
            ops.equal(ops.positions(a.shape, -1), ops.positions(a.shape, -2))
            & ops.full(a.shape, True, BOOL),
            a.dtype,
        )
    if n == 1:
        return a
    half = _matrix_power(ops.matmul(a, a), n // 2)
    return ops.matmul(half, a) if n % 2 else half


@implements(np.inner)
def _inner(a: Array, b: Array) -> Any:
    return _tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else _dot(a, b)


@implements(np.vdot)
def _vdot(a: Array, b: Array) -> Any:
    return _dot(ops.flatten(a), ops.flatten(b))


@implements(np.outer, np.linalg.outer)
def _outer(a: Array, b: Array) -> Any:
    return compute(np.multiply, ops.unsqueeze(ops.flatten(a), 1), ops.flatten(b))


@implements(np.kron)
def _kron(a: Array, b: Array) -> Array:
    rank = max(a.ndim, b.ndim)
    left, right = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = ops.reshape(a, [n for length in left for n in (length, 1)])
    b = ops.reshape(b, [n for length in right for n in (1, length)])
    return ops.reshape(
        compute(np.multiply, a, b), [m * n for m, n in zip(left, right, strict=True)]
    )


@implements(np.cross, np.linalg.cross)
def _cross(a: Array, b: Array, *, axis: int = -1) -> Array:
    a, b = (ops.move_axes(x, axis, -1) for x in common(a, b))
    for x in (a, b):
        ops.same_size(x.shape[-1], 3, "a cross product can be compiled only for vectors of 3")
    u, v = ([ops.select(x, -1, i) for i in range(3)] for x in (a, b))
    return ops.stack([u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)], axis)


@implements(np.trace)
def _trace(
    a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DType | None = None
) -> Array:
    along = diagonal(a, offset, axis1, axis2)
    return ops.sum(ops.cast(along, result_dtype(np.sum, a, dtype=dtype)), -1)


def _slide(signal: Array, taps: Array, mode: str) -> Array:
    signal, taps = common(signal, taps)
    reach = taps.size - 1
    half = taps.size // 2
    widths = {"valid": (0, 0), "same": (half, reach - half), "full": (reach, reach)}
    if mode not in widths:
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    return ops.matmul(ops.windows(ops.pad(signal, [widths[mode]]), [taps.size]), taps)


def _is_shorter(a: Array, b: Array) -> bool:
    ops.require(a.ndim == b.ndim == 1, "both arrays must be vectors")
    return tracing.guard(sizes.at_most(a.size + 1, b.size))


@implements(np.convolve)
def _convolve(a: Array, v: Array, mode: str = "full") -> Array:
    a, v = (v, a) if _is_shorter(a, v) else (a, v)
    return _slide(a, ops.flip(v), mode)


@implements(np.correlate)
def _correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    return ops.flip(_slide(v, a, mode)) if _is_shorter(a, v) else _slide(a, v, mode)
