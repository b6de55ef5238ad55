"""Complex arithmetic and Fourier transforms.

Kernels can move a complex64 but not compute with it. So views, indexing and joins need nothing
here, and arithmetic splits each element into its two floats.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nativert import ops
from nativert.frontends.mutable import Mutable
from nativert.frontends.pt2.aten.arranging import pad
from nativert.frontends.pt2.aten.promotion import Dims, operand, per_axis, reduced
from nativert.frontends.pt2.aten.registry import COMPLEX, VIEWED, aten
from nativert.ir.dtypes import FLOAT32, DType
from nativert.ir.graph import Array, Operand
from nativert.ir.sizes import Size
from nativert.ir.tracing import located, specialise
from nativert.ops import signal
from nativert.ops.padding import crop_or_pad
from nativert.ops.pooling import Window
from nativert.ops.transposed import fold_columns
from nativert_executor.errors import UnsupportedError

COMPLEX64, _HALF, _WHOLE = np.dtype("complex64"), np.dtype("uint32"), np.dtype("uint64")
Sizes = Sequence[Size]
Pair = tuple[Array, Array]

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


def _pairs(z: Array) -> Array:
    """The form that `signal` takes: a last axis of two, or of one for a real signal."""
    return ops.stack(_parts(z), -1) if z.dtype == COMPLEX64 else ops.unsqueeze(z, -1)


def _from_pairs(x: Array) -> Array:
    parts = [ops.select(x, -1, index) for index in range(specialise(x.shape[-1]))]
    return _joined(*parts) if len(parts) == 2 else parts[0]


@on_complex("view_as_real", VIEWED)
def view_as_real(z: Mutable) -> Mutable:
    return z.view(_pairs, lambda _, x: _from_pairs(x))


@on_complex("view_as_complex", VIEWED)
def view_as_complex(x: Mutable) -> Mutable:
    return x.view(_from_pairs, lambda _, z: _pairs(z))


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


# Fourier transforms. A `normalization` of 0, 1 or 2 divides by 1, by sqrt(n) or by n.


def _transform(
    z: Array, axis: int, length: Size | None, normalization: int, *, inverse: bool, onesided: bool
) -> Array:
    axis = ops.one_axis(axis, z.ndim)
    if length is None:
        length = 2 * (z.shape[axis] - 1) if inverse and onesided else z.shape[axis]
    pairs = ops.cast(_pairs(z), FLOAT32)
    result = signal.dft(pairs, axis, length, inverse=inverse, onesided=onesided)
    scale = ops.power(operand(length, FLOAT32), int(inverse) - normalization / 2)
    return _from_pairs(result * scale)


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
    align_to_window: None = None,
    *,
    dtype: DType,
) -> Array:
    x = pad(x, [n_fft // 2] * 2, pad_mode) if center else x
    window = _window(window, win_length, n_fft)
    window = window * n_fft**-0.5 if normalized else window
    is_half = x.dtype != COMPLEX64 if onesided is None else onesided
    frames = signal.stft(_pairs(x), window, hop_length or n_fft // 4, onesided=is_half)
    spectra = ops.swap_axes(frames, -3, -2)
    return _from_pairs(spectra) if dtype == COMPLEX64 else spectra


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
