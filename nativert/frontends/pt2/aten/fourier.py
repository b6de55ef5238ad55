"""Fourier transforms. A ``normalization`` of 0, 1 or 2 divides by 1, by sqrt(n) or by n."""

from __future__ import annotations

from collections.abc import Sequence

from nativert import ops
from nativert.frontends.pt2.aten.arranging import pad
from nativert.frontends.pt2.aten.complex_numbers import COMPLEX64, as_pairs, from_pairs, on_complex
from nativert.frontends.pt2.aten.promotion import Dims, Sizes, operand, per_axis
from nativert.frontends.pt2.aten.registry import aten
from nativert.ir.dtypes import FLOAT32, DType
from nativert.ir.graph import Array
from nativert.ir.sizes import Size
from nativert.ir.tracing import describe, located
from nativert.ops import signal
from nativert.ops.padding import crop_or_pad
from nativert.ops.pooling import Window
from nativert.ops.transposed import fold_columns
from nativert_executor.errors import UnsupportedError


def _transform(
    z: Array, axis: int, length: Size | None, normalization: int, *, inverse: bool, onesided: bool
) -> Array:
    axis = ops.one_axis(axis, z.ndim)
    if length is None:
        length = 2 * (z.shape[axis] - 1) if inverse and onesided else z.shape[axis]
    pairs = ops.cast(as_pairs(z), FLOAT32)
    result = signal.dft(pairs, axis, length, inverse=inverse, onesided=onesided)
    scale = ops.power(operand(length, FLOAT32), int(inverse) - normalization / 2)
    return from_pairs(result * scale)


def _over_axes(
    z: Array,
    axes: Sequence[int],
    lengths: Sequence[Size | None],
    normalization: int,
    *,
    inverse: bool,
    onesided: bool,
) -> Array:
    """Only the last axis is one-sided, and it is transformed while the signal is real."""
    steps = [(*pair, False) for pair in zip(axes, lengths, strict=True)]
    steps[-1] = axes[-1], lengths[-1], onesided
    for axis, length, is_half in steps if inverse else steps[::-1]:
        z = _transform(z, axis, length, normalization, inverse=inverse, onesided=is_half)
    return z


def _fft(name: str, *, inverse: bool, onesided: bool) -> None:
    def transform(z: Array, s: Sequence[Size | None] | None, dim: Dims, norm: str | None) -> Array:
        axes = per_axis(range(-len(s or z.shape), 0) if dim is None else dim, 1)
        lengths = [None if n == -1 else n for n in s or [None] * len(axes)]
        normalization = 1 if norm == "ortho" else 2 * ((norm == "forward") != inverse)
        return _over_axes(z, axes, lengths, normalization, inverse=inverse, onesided=onesided)

    @aten(f"fft_{name}")
    def one(z: Array, n: Size | None = None, dim: int = -1, norm: str | None = None) -> Array:
        return transform(z, [n], dim, norm)

    @aten(f"fft_{name}2")
    def two(
        z: Array, s: Sizes | None = None, dim: Dims = (-2, -1), norm: str | None = None
    ) -> Array:
        return transform(z, s, dim, norm)

    @aten(f"fft_{name}n")
    def many(z: Array, s: Sizes | None = None, dim: Dims = None, norm: str | None = None) -> Array:
        return transform(z, s, dim, norm)


_fft("fft", inverse=False, onesided=False)
_fft("ifft", inverse=True, onesided=False)
_fft("rfft", inverse=False, onesided=True)
_fft("irfft", inverse=True, onesided=True)


@on_complex("_fft_r2c")
def real_to_complex(x: Array, dim: Sequence[int], normalization: int, onesided: bool) -> Array:
    return _over_axes(x, dim, [None] * len(dim), normalization, inverse=False, onesided=onesided)


@on_complex("_fft_c2c")
def complex_to_complex(z: Array, dim: Sequence[int], normalization: int, forward: bool) -> Array:
    return _over_axes(z, dim, [None] * len(dim), normalization, inverse=not forward, onesided=False)


@on_complex("_fft_c2r")
def complex_to_real(z: Array, dim: Sequence[int], normalization: int, last_dim_size: Size) -> Array:
    lengths = [*[None] * (len(dim) - 1), last_dim_size]
    return _over_axes(z, dim, lengths, normalization, inverse=True, onesided=True)


def _window(window: Array | None, length: int | None, n_fft: int) -> Array:
    """The given window, or a flat one, in the middle of a frame."""
    window = ops.full([length or n_fft], 1, FLOAT32) if window is None else window
    return crop_or_pad(window, [n_fft])


@aten("stft")
def stft(
    x: Array,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Array | None = None,
    center: bool = False,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
    *,
    dtype: DType,
) -> Array:
    x = pad(x, [n_fft // 2] * 2, pad_mode) if center else x
    if align_to_window and not center:
        x = ops.pad(x, [((n_fft - (win_length or n_fft)) // 2,) * 2])
    window = _window(window, win_length, n_fft)
    window = window * n_fft**-0.5 if normalized else window
    is_half = x.dtype != COMPLEX64 if onesided is None else onesided
    frames = signal.stft(as_pairs(x), window, hop_length or n_fft // 4, onesided=is_half)
    spectra = ops.swap_axes(frames, -3, -2)
    return from_pairs(spectra) if dtype == COMPLEX64 else spectra


@on_complex("istft")
def istft(
    z: Array,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Array | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Size | None = None,
    return_complex: bool = False,
) -> Array:
    if return_complex:
        raise UnsupportedError(located("only a real signal can be rebuilt from its spectra"))
    hop, count = hop_length or n_fft // 4, z.shape[-1]
    window = ops.unsqueeze(_window(window, win_length, n_fft), 1)
    ops.require(
        n_fft // 2 < z.shape[-2], f"{describe(z.shape)} has too few frequencies for {n_fft}"
    )
    half = ops.narrow(z, -2, 0, n_fft // 2 + 1)
    frames = _transform(half, -2, n_fft, 1 if normalized else 2, inverse=True, onesided=True)
    whole = n_fft + hop * (count - 1)
    samples, envelope = (
        fold_columns(ops.reshape(y, [-1, n_fft, count]), [whole], Window([n_fft], [hop]))
        for y in (frames * window, ops.broadcast_to(window * window, [n_fft, count]))
    )
    start = n_fft // 2 * center
    length = whole - 2 * start if length is None else length
    kept = ops.pad(samples / envelope, [(-start, start + length - whole)])
    return ops.reshape(kept, [*z.shape[:-2], length])
