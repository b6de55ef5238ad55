"""How each dtype lies in memory and in registers, and conversions between dtypes.

A half-precision value is held in a register as the float32 that equals it.
"""

from __future__ import annotations

import numpy as np

from nativert.ir import dtypes
from nativert.ir.dtypes import Data, DType
from nativert_executor.native.builder import Function
from nativert_executor.native.target import current_target
from nativert_executor.native.values import BOOL, F16, F32, F64, I32, I64, U16, U32, Type, Value

_REBIAS = (127 - 15) << 23  # between the exponent fields of float32 and float16
_INFINITY = 0x7F800000


def _is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and dtypes.is_float(dtype)


def storage_type(dtype: DType) -> Type:
    """The scalar type of an element in memory."""
    is_plain = dtype.kind == "i" or (dtypes.is_float(dtype) and dtype.itemsize > 2)
    return Type(dtype.kind if is_plain else "u", 8 * dtype.itemsize)


def register_type(dtype: DType) -> Type:
    """The scalar type that an element is computed in."""
    return BOOL if dtype.kind == "b" else F32 if _is_half(dtype) else storage_type(dtype)


def decode(value: Value, dtype: DType) -> Value:
    """The register value of a stored one."""
    if dtype.kind == "b":
        return value.differs(0)
    if not _is_half(dtype):
        return value
    if dtype.name == "bfloat16":
        return (value.to(U32) << 16).view(F32)
    return value.view(F16).to(F32) if _converts_float16() else _from_float16(value.to(U32))


def encode(value: Value, dtype: DType) -> Value:
    """The stored form of a register value. Any float32 is rounded to a half type."""
    if not _is_half(dtype):
        return value.to(storage_type(dtype))
    if dtype.name == "bfloat16":
        return (_carried_to_bfloat16(value) >> 16).to(U16)
    return value.to(F16).view(U16) if _converts_float16() else _to_float16(value).to(U16)


def rounded(value: Value, dtype: DType) -> Value:
    """A register value with the precision that ``dtype`` lacks rounded away."""
    if not _is_half(dtype):
        return value
    if dtype.name == "bfloat16":
        return (_carried_to_bfloat16(value) & 0xFFFF0000).view(F32)
    return decode(encode(value, dtype), dtype)


def convert(value: Value, source: DType, target: DType) -> Value:
    """NumPy's ``astype``. A float far outside an integer type gives an arbitrary value."""
    if source == target:
        return value
    if value.number is not None:
        with np.errstate(all="ignore"):
            array = np.asarray(value.number).astype(source).astype(target)
        return literal(value.function, array).splat(value.type.lanes)
    result = register_type(target)
    if dtypes.is_float(source) and dtypes.is_integer(target):
        # As C compilers do, go through a signed type, so that -1.0 wraps instead of being lost.
        signed = value.to(I32 if result.bits < 32 or result == I32 else I64).to(result)
        return (value < 0).select(signed, value.to(result)) if target == np.uint64 else signed
    if _is_half(target) and source.itemsize > 2 and source != dtypes.FLOAT32:
        value = _rounded_to_odd(value)
    return rounded(value.to(result), target)


def reinterpret(value: Value, source: DType, target: DType) -> Value:
    """The element of ``target`` that has the same bits."""
    return decode(encode(value, source).view(storage_type(target)), target)


def literal(function: Function, array: Data) -> Value:
    """The one element of ``array`` as a scalar register constant."""
    if dtypes.is_float(array.dtype):
        return function.constant(register_type(array.dtype), float(array.item()))
    if not dtypes.is_native(array.dtype):
        array = array.view(f"u{array.itemsize}")
    return function.constant(register_type(array.dtype), int(array.item()))


def _converts_float16() -> bool:
    target = current_target()
    return not target.is_x86 or "f16c" in target.features


def _carried_to_bfloat16(value: Value) -> Value:
    """Bits whose upper half is the nearest bfloat16, with ties to even."""
    bits = value.view(U32)
    return value.differs(value).select(bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1))


def _from_float16(bits: Value) -> Value:
    size = bits & 0x7FFF
    large = (size >= 0x7C00).select(size << 13 | _INFINITY, (size << 13) + _REBIAS)
    denormal = (size.to(I32).to(F32) * 2.0**-24).view(U32)
    return ((size < 0x400).select(denormal, large) | (bits & 0x8000) << 16).view(F32)


def _to_float16(value: Value) -> Value:
    magnitude = value.apply("fabs").minimum(2.0**16)
    size = magnitude.view(U32)
    normal = (size - _REBIAS + 0xFFF + (size >> 13 & 1)) >> 13
    # The last place of 0.5 is float16's least denormal, so the addition does the rounding.
    denormal = (magnitude + 0.5).view(U32) & 0x7FF
    result = (magnitude < 2.0**-14).select(denormal, normal)
    return value.differs(value).select(0x7E00, result) | value.view(U32) >> 16 & 0x8000


def _rounded_to_odd(value: Value) -> Value:
    """A float32 whose last bit records inexactness, so that rounding again is still correct."""
    if value.type.kind != "f" and value.type.bits == 64:
        odd = (value | (value & 0x7FF) + 0x7FF) & -0x800
        value = (value.to(F64).apply("fabs") < 2.0**53).select(value, odd)
    value = value.to(F64)
    nearest = value.to(F32)
    back = nearest.to(F64)
    truncated = nearest.view(U32) - (back.apply("fabs") > value.apply("fabs")).to(U32)
    return (truncated | back.differs(value).to(U32)).view(F32)
