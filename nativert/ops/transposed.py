"""The transposes of sliding a window: transposed convolution, and folding columns into images."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nativert import ops
from nativert.ir import sizes
from nativert.ir.dtypes import widened
from nativert.ir.graph import Array
from nativert.ir.primitives import window_counts
from nativert.ir.sizes import Size
from nativert.ir.tracing import describe, specialise
from nativert.ops.pooling import Window


def spread_lengths(x: Array, window: Window) -> list[Size]:
    """The least lengths over which a window slides to the positions in the last axes of ``x``."""
    axes = zip(window.axes, window.strides, window.spans, window.padding, strict=True)
    return [(x.shape[i] - 1) * step + span - low - high for i, step, span, (low, high) in axes]


def convolve_transposed(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    strides: Sequence[int] | None = None,
    padding: Sequence[tuple[Size, Size]] = (),
    output_padding: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    groups: int = 1,
) -> Array:
    """``[n, c, *space]`` with ``[c, o / groups, *window]``. ``padding`` is cut from the result.

    The outputs at one position modulo the stride, a phase, are an ordinary convolution of ``x``.
    So all phases are computed as extra channels, and no work is spent on inserted zeros.
    """
    message = (
        f"cannot apply transposed weights {describe(weight.shape)} to {describe(x.shape)} "
        f"in {groups} groups"
    )
    ops.require(x.ndim == weight.ndim > 2 and groups > 0, message)
    inputs, outputs, *taps = shape = tuple(map(specialise, weight.shape))
    ops.require(inputs % groups == 0, message)
    ops.same_size(x.shape[1], inputs, message)
    window = Window(taps, strides or (), padding, dilations or ())
    steps, extras = window.strides, output_padding or [0] * len(taps)
    ops.require(min(*steps, *window.dilations) > 0 and len(extras) == len(taps), message)

    kernel, gaps = _by_phase(ops.with_shape(weight, shape), window, groups)
    margins, crops = [], []
    for axis in window.axes:
        length, step, low = x.shape[axis], steps[axis], window.padding[axis][0]
        kept = spread_lengths(x, window)[axis] + extras[axis]
        ops.require(kept >= 1, f"{message}: the padding leaves nothing")
        before = (kernel.shape[axis] - 1) * gaps[axis] - low // step
        margins.append((before, sizes.ceil_divide(low + kept, step) - length))
        crops.append((axis, low % step, kept))
    if bias is not None:
        bias = ops.flatten(ops.tile(ops.reshape(bias, (groups, outputs)), (1, math.prod(steps))))
    y = ops.convolve(x, kernel, bias, padding=margins, dilations=gaps, groups=groups)

    rank, batch, space = len(taps), y.shape[0], y.shape[2:]
    y = ops.reshape(y, (batch, groups, *steps, outputs, *space))
    y = ops.move_axes(y, range(2, 2 + rank), range(4, 4 + 2 * rank, 2))
    y = ops.reshape(y, (batch, groups * outputs, *(space[i] * steps[i] for i in range(rank))))
    for crop in crops:
        y = ops.narrow(y, *crop)
    return y


def _by_phase(weight: Array, window: Window, groups: int) -> tuple[Array, list[int]]:
    """The kernel whose outputs are ``[groups, *phases, o / groups]``, and its dilations."""
    gaps, split = list(window.dilations), []
    for axis in window.axes:
        step, gap = window.strides[axis], gaps[axis]
        rows = ops.move_axes(weight, axis, -1)
        if step > 1 and gap > 1:
            rows = ops.flatten(ops.pad(ops.unsqueeze(rows, -1), [(0, gap - 1)]), -2)
            rows, gaps[axis] = ops.pad(rows, [(0, 1 - gap)]), 1
        rows = ops.pad(rows, [(0, -rows.shape[-1] % step)])
        split += [rows.shape[-1] // step, step]
        weight = ops.move_axes(rows, -1, axis)
    inputs = weight.shape[0] // groups
    weight = ops.reshape(weight, (groups, inputs, weight.shape[1], *split))
    taps, phases = range(3, weight.ndim, 2), range(4, weight.ndim, 2)
    weight = ops.transpose(ops.flip(weight, taps), (0, *phases, 2, 1, *taps))
    return ops.flatten(weight, 0, len(phases) + 1), gaps


def fold_columns(columns: Array, lengths: Sequence[Size], window: Window) -> Array:
    """Sums ``[n, c * taps, positions]`` into ``[n, c, *lengths]``, each tap where it came from."""
    padded = tuple(n + low + high for n, (low, high) in zip(lengths, window.padding, strict=True))
    counts = window_counts(padded, tuple(window.shape), window.strides, window.dilations)
    message = f"columns of {describe(columns.shape)} do not fold into {describe(lengths)}"
    ops.require(columns.ndim == 3, message)
    ops.same_size(columns.shape[2], sizes.product(counts), message)
    channels = columns.shape[1] // math.prod(window.shape)
    y = ops.reshape(columns, (columns.shape[0], channels, *window.shape, *counts))
    y = ops.cast(y, widened(y.dtype))
    for axis, (length, count) in enumerate(zip(lengths, counts, strict=True)):
        # Each pass turns the first taps and positions that are left into a new last axis.
        y = ops.move_axes(y, (2, 2 + len(lengths) - axis), (0, 1))
        grid, step = (length, window.shape[axis]), window.strides[axis]
        tap = ops.positions(grid, 1)
        offset = ops.positions(grid, 0) + window.padding[axis][0] - tap * window.dilations[axis]
        hit = ops.equal(offset % step, 0) & (offset >= 0) & (offset < count * step)
        picked = ops.gather(y, [tap, ops.clip(offset // step, 0, count - 1)])
        y = ops.sum(ops.where(hit, ops.move_axes(picked, (0, 1), (-2, -1)), 0), -1)
    return ops.cast(y, columns.dtype)
