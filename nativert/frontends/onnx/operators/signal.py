"""Fourier transforms, their windows, and mel filters."""

from __future__ import annotations

from nativert import ops
from nativert.frontends.onnx.registry import onnx_op
from nativert.frontends.onnx.tensors import dtype_of
from nativert.frontends.onnx.values import integers, scalar
from nativert.ir.graph import Array
from nativert.ir.sizes import Size
from nativert.ops import signal

_WINDOWS = {
    "HannWindow": (0.5, 0.5),
    "HammingWindow": (25 / 46, 21 / 46),
    "BlackmanWindow": (0.42, 0.5, 0.08),
}


def _length(x: Array) -> Size:
    """A transform is split according to its length, so one that is fed in is guarded by value."""
    is_fed = x.primitive == "parameter" and ops.is_decidable(x)
    return integers(x)[0] if is_fed else ops.as_sizes(x)[0]


@onnx_op("DFT")
def dft_by_attribute(
    x: Array, length: Array | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Array:
    count = None if length is None else _length(length)
    return signal.dft(x, axis, count, inverse=bool(inverse), onesided=bool(onesided))


@onnx_op("DFT", since=20)
def dft(
    x: Array,
    length: Array | None = None,
    axis: Array | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Array:
    chosen = -2 if axis is None else integers(axis)[0]
    return dft_by_attribute(x, length, axis=chosen, inverse=inverse, onesided=onesided)


@onnx_op("STFT")
def stft(
    x: Array,
    step: Array,
    window: Array | None = None,
    length: Array | None = None,
    *,
    onesided: int = 1,
) -> Array:
    x = ops.unsqueeze(x, -1) if x.ndim == 2 else x
    if window is None:
        window = ops.full([x.shape[1] if length is None else _length(length)], 1, x.dtype)
    elif length is not None:
        ops.same_size(window.size, _length(length), "the window and the frame differ in length")
    return signal.stft(x, window, integers(step)[0], onesided=bool(onesided))


@onnx_op(*_WINDOWS)
def window(size: Array, *, op_type: str, output_datatype: int = 1, periodic: int = 1) -> Array:
    length, dtype = ops.as_sizes(size)[0], dtype_of(output_datatype)
    return signal.cosine_window(length, _WINDOWS[op_type], dtype, periodic=bool(periodic))


@onnx_op("HammingWindow", since=29)
def hamming_window(
    size: Array,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
) -> Array:
    length, dtype = ops.as_sizes(size)[0], dtype_of(output_datatype)
    return signal.cosine_window(length, (alpha, beta), dtype, periodic=bool(periodic))


@onnx_op("MelWeightMatrix")
def mel_weight_matrix(
    bands: Array, length: Array, rate: Array, low: Array, high: Array, *, output_datatype: int = 1
) -> Array:
    counts = ops.as_sizes(bands)[0], ops.as_sizes(length)[0]
    filters = signal.mel_filters(*counts, scalar(rate), scalar(low), scalar(high))
    return ops.cast(filters, dtype_of(output_datatype))
