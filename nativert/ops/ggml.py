"""Decoding the block formats in which GGUF files keep weights.

Each decoder takes uint8 of ``[blocks, bytes]`` and gives float32 of ``[blocks, values]``.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from nativert import ops
from nativert.ir.dtypes import FLOAT32
from nativert.ir.graph import Array
from nativert.ops.small_types import unpack_bits

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _bytes(blocks: Array, start: int, stop: int | None = None) -> Array:
    return ops.slice_axis(blocks, 1, start, stop)


def _half(blocks: Array, start: int) -> Array:
    low, high = (ops.cast(_bytes(blocks, i, i + 1), np.uint16) for i in (start, start + 1))
    return ops.cast(ops.bitcast(low | (high << 8), np.float16), FLOAT32)


def _planes(data: Array, bits: int, run: int) -> Array:
    """For each run of bytes, the lowest field of all of them, then the next field, and so on."""
    fields = unpack_bits(ops.reshape(data, (data.shape[0], data.shape[1] // run, run, 1)), bits)
    return ops.flatten(ops.swap_axes(fields, 2, 3), 1)


def _real(x: Array) -> Array:
    return ops.cast(x, FLOAT32)


def _signed(data: Array) -> Array:
    return _real(ops.bitcast(data, np.int8))


def _plain(blocks: Array, *, bits: int, has_offset: bool) -> Array:
    start = 4 if has_offset else 2
    q = _planes(_bytes(blocks, -16), 4, 16)
    if bits == 5:
        q = q | (unpack_bits(_bytes(blocks, start, start + 4), 1) << 4)
    if has_offset:
        return _real(q) * _half(blocks, 0) + _half(blocks, 2)
    return (_real(q) - (1 << (bits - 1))) * _half(blocks, 0)


def _eight_bits(blocks: Array) -> Array:
    return _signed(_bytes(blocks, -32)) * _half(blocks, 0)


def _looked_up(blocks: Array, table: tuple[int, ...]) -> Array:
    codes = ops.cast(_planes(_bytes(blocks, -16), 4, 16), np.int32)
    return ops.take(ops.constant(table, FLOAT32), codes)


def _microscaled(blocks: Array) -> Array:
    scales = ops.constant(np.exp2(np.arange(256) - 128.0), FLOAT32)
    exponents = ops.cast(_bytes(blocks, 0, 1), np.int32)
    return _looked_up(blocks, _DOUBLED_FLOAT4) * ops.take(scales, exponents)


def _super_block(blocks: Array, *, bits: int) -> Array:
    """Eight blocks, whose scales and offsets have six bits each."""
    spare = _bytes(blocks, 12, 16)

    def spread(own: Array, borrowed: Array, start: int) -> Array:
        six_bits = ops.concat([own & 63, borrowed | (own >> 6 << 4)], 1)
        return ops.repeat_each(_real(six_bits) * _half(blocks, start), 32, 1)

    q = _planes(_bytes(blocks, -128), 4, 32)
    if bits == 5:
        q = q | (_planes(_bytes(blocks, 16, 48), 1, 32) << 4)
    scales = spread(_bytes(blocks, 4, 8), spare & 15, 0)
    return scales * _real(q) - spread(_bytes(blocks, 8, 12), spare >> 4, 2)


def _two_bits(blocks: Array) -> Array:
    both = ops.repeat_each(_bytes(blocks, 0, 16), 16, 1)
    scales, offsets = _real(both & 15) * _half(blocks, 80), _real(both >> 4) * _half(blocks, 82)
    return scales * _real(_planes(_bytes(blocks, 16, 80), 2, 32)) - offsets


def _three_bits(blocks: Array) -> Array:
    q = _planes(_bytes(blocks, 32, 96), 2, 32) | (_planes(_bytes(blocks, 0, 32), 1, 32) << 2)
    scales = _planes(_bytes(blocks, 96, 104), 4, 8) | (_planes(_bytes(blocks, 104, 108), 2, 4) << 4)
    return ops.repeat_each((_real(scales) - 32) * _half(blocks, 108), 16, 1) * (_real(q) - 4)


def _six_bits(blocks: Array) -> Array:
    q = _planes(_bytes(blocks, 0, 128), 4, 64) | (_planes(_bytes(blocks, 128, 192), 2, 32) << 4)
    scales = _signed(_bytes(blocks, 192, 208)) * _half(blocks, 208)
    return ops.repeat_each(scales, 16, 1) * (_real(q) - 32)


@dataclass(frozen=True)
class Format:
    """A block of ``size`` bytes holds ``count`` values."""

    count: int
    size: int
    decode: Callable[[Array], Array]


FORMATS = {
    "q4_0": Format(32, 18, partial(_plain, bits=4, has_offset=False)),
    "q4_1": Format(32, 20, partial(_plain, bits=4, has_offset=True)),
    "q5_0": Format(32, 22, partial(_plain, bits=5, has_offset=False)),
    "q5_1": Format(32, 24, partial(_plain, bits=5, has_offset=True)),
    "q8_0": Format(32, 34, _eight_bits),
    "q8_1": Format(32, 36, _eight_bits),
    "q2_k": Format(256, 84, _two_bits),
    "q3_k": Format(256, 110, _three_bits),
    "q4_k": Format(256, 144, partial(_super_block, bits=4)),
    "q5_k": Format(256, 176, partial(_super_block, bits=5)),
    "q6_k": Format(256, 210, _six_bits),
    "iq4_nl": Format(32, 18, lambda blocks: _looked_up(blocks, _NONLINEAR) * _half(blocks, 0)),
    "mxfp4": Format(32, 17, _microscaled),
}
