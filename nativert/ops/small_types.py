"""Converting to and from the types of 8 bits or fewer that kernels can only move."""

from __future__ import annotations

import numpy as np

from nativert import ops
from nativert.ir.dtypes import FLOAT32, INT32, DType, is_native
from nativert.ir.graph import Array


def is_whole(dtype: DType) -> bool:
    """Whether it is an integer type, of any width."""
    return dtype.name.startswith(("int", "uint"))


def limits(dtype: DType) -> tuple[int, int]:
    """The least and greatest values of an integer type, of any width."""
    if is_native(dtype):
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    from ml_dtypes import iinfo

    info = iinfo(dtype)  # type: ignore[no-untyped-call]
    return info.min, info.max


def widen(x: Array, dtype: DType = FLOAT32) -> Array:
    """``x`` as a native type."""
    if is_native(x.dtype) or x.is_static:
        return ops.cast(x, dtype)
    table = ops.constant(np.arange(256, dtype=np.uint8).view(x.dtype), dtype)
    return ops.take(table, ops.cast(ops.bitcast(x, np.uint8), INT32))


def narrow_integers(x: Array, dtype: DType) -> Array:
    """Whole numbers as an integer type of any width, within whose range they lie."""
    if is_native(dtype):
        return ops.cast(x, dtype)
    low, high = limits(dtype)
    return ops.bitcast(ops.cast(ops.cast(x, INT32) & (high - low), np.uint8), dtype)


def narrow_floats(x: Array, dtype: DType, *, saturate: bool) -> Array:
    """Rounds to the nearest of a signed float type of 8 bits or fewer, ties to even."""
    from ml_dtypes import finfo

    def code(value: float) -> int:
        with np.errstate(all="ignore"):
            return int(np.array(value).astype(dtype).view(np.uint8))

    info, x = finfo(dtype), ops.cast(x, FLOAT32)  # type: ignore[no-untyped-call]
    largest, sign = code(float(info.max)), code(-1.0) ^ code(1.0)
    magnitude = ops.where(ops.absolute(x) < 2.0**30, ops.absolute(x), 2.0**30)
    exponent = ops.maximum((ops.bitcast(magnitude, INT32) >> 23) - 127, int(info.minexp))
    inverse_step = ops.bitcast((127 + int(info.nmant) - exponent) << 23, FLOAT32)
    # The steps include the implicit one, so they carry into the exponent by themselves.
    steps = ops.cast(ops.rint(magnitude * inverse_step), INT32)
    bits = ((exponent - int(info.minexp)) << int(info.nmant)) + steps
    bits = ops.where(bits > largest, largest if saturate else code(np.inf), bits)
    negative = ops.where(ops.equal(bits, 0), code(-0.0), bits | sign)
    bits = ops.where(ops.bitcast(x, INT32) < 0, negative, bits)
    return ops.bitcast(ops.cast(ops.where(ops.is_nan(x), code(np.nan), bits), np.uint8), dtype)


def unpack_bits(x: Array, bits: int) -> Array:
    """Splits each uint8 of the last axis into fields of ``bits``, the lowest first."""
    ops.require(bits in (1, 2, 4, 8), f"cannot unpack fields of {bits} bits")
    shifts = ops.constant(list(range(0, 8, bits)), np.uint8)
    return ops.flatten((ops.unsqueeze(x, -1) >> shifts) & (2**bits - 1), -2)
