"""Padding an array with its own elements, and centring it in another shape."""

from __future__ import annotations

from collections.abc import Sequence

from nativert import ops
from nativert.ir import sizes
from nativert.ir.graph import Array, Operand
from nativert.ir.sizes import Size
from nativert.ir.tracing import can_guard, describe, guard

MODES = ("edge", "reflect", "symmetric", "wrap")


def extend(x: Array, widths: Sequence[tuple[Size, Size]], mode: str) -> Array:
    """Pads the last axes in one of NumPy's `MODES`. Negative widths cut, before any padding."""
    ops.require(mode in MODES, f"the padding mode {mode!r} is not one of {', '.join(MODES)}")
    x = ops.pad(x, [(sizes.minimum(low, 0), sizes.minimum(high, 0)) for low, high in widths])
    for axis, pair in enumerate(widths, x.ndim - len(widths)):
        low, high = (sizes.maximum(width, 0) for width in pair)
        if low == high == 0:
            continue
        length = x.shape[axis]
        ops.require(
            sizes.maximum(length >= 1, sizes.equal(low + high, 0)),
            f"cannot pad the empty axis {axis} of {describe(x.shape)} in {mode} mode",
        )
        is_near = sizes.maximum(low, high) < length
        once = mode == "edge" or (can_guard(is_near) and guard(is_near))
        index = fold_index(ops.iota(low + length + high) - low, length, mode, once=once)
        x = ops.take(x, index, axis)
    return x


def pad_by_data(x: Array, axis: int, low: Array, high: Array, mode: str, value: Operand) -> Array:
    """Pads an axis by int64 scalars that only a run knows, with ``value`` or in one of `MODES`."""
    ops.require(mode in ("constant", *MODES), f"the padding mode {mode!r} is unknown")
    length = x.shape[axis]
    (total,) = ops.as_sizes(low + high + length)
    index = ops.iota(total) - low
    if mode == "constant":
        bordered = ops.pad(x, [(1, 1), *[(0, 0)] * (x.ndim - axis - 1)], value)
        return ops.take(bordered, ops.clip(index + 1, 0, length + 1), axis)
    cut = ops.relu(-low)
    kept = length - cut - ops.relu(-high)
    ops.check((kept > 0) | (total <= 0), f"nothing is left of axis {axis} to pad in {mode} mode")
    return ops.take(x, fold_index(index - cut, kept, mode) + cut, axis)


def fold_index(index: Array, length: Array | Size, mode: str, *, once: bool = False) -> Array:
    """Brings positions into an axis. ``once`` promises that none is a whole length outside it."""
    if mode == "edge":
        return ops.clip(index, 0, length - 1)
    if mode == "wrap":
        if not once:
            return index % ops.maximum(length, 1)
        return ops.where(
            index < 0, index + length, ops.where(index < length, index, index - length)
        )
    repeats_edge = int(mode == "symmetric")
    period = 2 * (length - 1 + repeats_edge)
    index = ops.maximum(index, -repeats_edge - index) if once else index % ops.maximum(period, 1)
    return ops.minimum(index, period - repeats_edge - index)


def crop_or_pad(x: Array, lengths: Sequence[Size]) -> Array:
    """Centres ``x`` in an array of ``lengths``. An odd element is cut or added at the end."""
    for axis, (have, want) in enumerate(zip(x.shape, lengths, strict=True)):
        x = ops.narrow(x, axis, sizes.maximum(have - want, 0) // 2, sizes.minimum(have, want))
    spare = [want - have for have, want in zip(x.shape, lengths, strict=True)]
    return ops.with_shape(ops.pad(x, [(n // 2, n - n // 2) for n in spare]), tuple(lengths))
