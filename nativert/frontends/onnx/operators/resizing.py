"""Resize and Upsample."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from nativert import ops
from nativert.frontends.onnx.registry import onnx_op
from nativert.frontends.onnx.values import one_of
from nativert.frontends.onnx.windows import Ints
from nativert.ir import sizes
from nativert.ir.dtypes import FLOAT32, INT64, DType
from nativert.ir.graph import Array, number
from nativert.ir.sizes import Size
from nativert.ops import resizing

_LEGACY = "legacy"
"""Before opset 11, nearest rounds down when enlarging and up when shrinking."""

_TIE = 1e-6
"""A position this near to halfway is a tie that rounding has moved, as onnxruntime has it."""

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": ops.floor,
    "ceil": ops.ceil,
    "round_prefer_floor": lambda x: ops.where(
        x - ops.floor(x) <= 0.5 + _TIE, ops.floor(x), ops.ceil(x)
    ),
    "round_prefer_ceil": lambda x: ops.where(
        x - ops.floor(x) < 0.5 - _TIE, ops.floor(x), ops.ceil(x)
    ),
}


@dataclass(frozen=True)
class _Axis:
    """An axis that goes from ``length`` to ``count``. ``factor`` is its scale, if that is whole."""

    length: Size
    count: Size
    scale: Array
    factor: int | None

    def sources(self, transform: str, crop: Sequence[Array], real: DType) -> Array:
        """Where in the input each element of the output lies."""
        index, scale = ops.arange(0, self.count, dtype=real), ops.cast(self.scale, real)
        is_long, last = ops.constant(self.count > 1, bool), self.length - 1
        steps, centred = sizes.maximum(self.count - 1, 1), (index + 0.5) / scale - 0.5
        match transform:
            case "half_pixel":
                return centred
            case "pytorch_half_pixel":
                return ops.where(is_long, centred, 0)
            case "half_pixel_symmetric":
                return (1 - self.count / (scale * self.length)) * self.length / 2 + centred
            case "asymmetric":
                return index / scale
            case "tf_half_pixel_for_nn":
                return (index + 0.5) / scale
            case "align_corners":
                return index * last / steps
        known = transform == "tf_crop_and_resize" and len(crop) == 2
        ops.require(known, f"the transformation {transform!r} is unknown, or lacks its region")
        start, end = (ops.cast(edge, real) for edge in crop)
        inside = start * last + index * (end - start) * last / steps
        return ops.where(is_long, inside, (start + end) * last / 2)


def _by_scale(length: Size, scales: Array, index: int) -> _Axis:
    scale = ops.select(scales, 0, index)
    if scale.is_static or (scales.primitive == "parameter" and ops.is_decidable(scales)):
        value = float(ops.concrete(scale))
        count = resizing.scaled_length(length, value, FLOAT32)
        factor = int(value) if value.is_integer() else None
        return _Axis(length, count, ops.constant(value, FLOAT32), factor)
    return _Axis(length, ops.as_sizes(ops.cast(scale * length, INT64))[0], scale, None)


def _by_sizes(lengths: list[Size], counts: list[Size], policy: str, real: DType) -> list[_Axis]:
    pairs = list(zip(lengths, counts, strict=True))
    scales = [ops.constant(count, real) / length for length, count in pairs]
    if one_of("policy", policy, "stretch", "not_larger", "not_smaller") == "stretch":
        factors = [resizing.whole_factor(*pair) for pair in pairs]
        return list(map(_Axis, lengths, counts, scales, factors))
    scale = reduce(ops.minimum if policy == "not_larger" else ops.maximum, scales)
    # Rounding keeps order, so the extreme of the rounded lengths is that of the extreme scale.
    extreme = sizes.minimum if policy == "not_larger" else sizes.maximum
    return [
        _Axis(length, extreme(*((2 * length * m + n) // (2 * n) for n, m in pairs)), scale, None)
        for length in lengths
    ]


@onnx_op("Resize", since=11)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    lengths: Array | None = None,
    *,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Array:
    chosen, transform = ops.all_axes(axes, x.ndim), coordinate_transformation_mode
    real, before = resizing.coordinate_type(x.dtype), [x.shape[axis] for axis in chosen]
    one_of("mode", mode, "nearest", "linear", "cubic")
    one_of("nearest_mode", nearest_mode, *_ROUNDINGS, _LEGACY)
    given = [a for a in (scales, lengths) if a is not None and a.size != 0]
    message = f"it needs either scales or sizes, one for each of {len(chosen)} axes"
    ops.require(len(given) == 1 and sizes.equal(given[0].size, len(chosen)), message)
    if given[0] is scales:
        plans = [_by_scale(length, scales, i) for i, length in enumerate(before)]
    else:
        plans = _by_sizes(before, ops.as_sizes(given[0]), keep_aspect_ratio_policy, real)

    kernel = resizing.Filter(cubic_coeff_a if mode == "cubic" else None, bool(exclude_outside))
    if transform == "asymmetric":
        repeats = mode == "nearest" and nearest_mode in ("floor", _LEGACY)
    else:
        repeats = mode == "nearest" and "half_pixel" in transform and "round" in nearest_mode
    y = x if mode == "nearest" else ops.cast(x, real)
    outside = ops.constant(False)
    for i, (axis, plan) in enumerate(zip(chosen, plans, strict=True)):
        crop = []
        if transform == "tf_crop_and_resize" and roi is not None:
            roi = ops.constant(ops.concrete(roi)) if roi.is_static else roi
            crop = [ops.select(roi, 0, place) for place in (i, i + len(chosen))]
        is_whole = [number(edge) for edge in crop] in ([], [0, 1])
        if is_whole and (plan.factor == 1 or (plan.factor and repeats and "tf" not in transform)):
            y = ops.repeat_each(y, plan.factor, axis)
            continue
        source = plan.sources(transform, crop, real)
        if mode != "nearest":
            stretch = 1 / ops.cast(plan.scale, real) if antialias else None
            y = resizing.interpolate(y, axis, source, kernel, stretch)
        elif nearest_mode == _LEGACY:
            y = resizing.pick(y, axis, ops.where(plan.scale < 1, ops.ceil(source), source))
        else:
            y = resizing.pick(y, axis, _ROUNDINGS[nearest_mode](source))
        if crop:
            beyond = (source < 0) | (source > plan.length - 1)
            outside = outside | ops.reshape(beyond, (plan.count, *[1] * (x.ndim - axis - 1)))
    y = ops.where(outside, extrapolation_value, y)
    return y if mode == "nearest" else resizing.round_to(y, x.dtype)


@onnx_op("Resize", "Upsample", since=9)
def resize_by_scales(x: Array, scales: Array, *, mode: str = "nearest") -> Array:
    return resize(
        x,
        scales=scales,
        mode=mode.removeprefix("bi"),
        coordinate_transformation_mode="asymmetric",
        nearest_mode=_LEGACY,
    )


@onnx_op("Upsample", since=7)
def upsample(x: Array, *, scales: tuple[float, ...], mode: str = "nearest") -> Array:
    return resize_by_scales(x, ops.constant(scales, FLOAT32), mode=mode)
