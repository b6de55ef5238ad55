"""Sampling grids, deformable convolution, and the operators of detectors."""

from __future__ import annotations

from typing import Any

from nativert import ops
from nativert.frontends.onnx.registry import onnx_op
from nativert.frontends.onnx.values import one_of, scalar
from nativert.frontends.onnx.windows import Ints, kernel_window
from nativert.ir import sizes
from nativert.ir.dtypes import INT64
from nativert.ir.graph import Array
from nativert.ir.tracing import describe
from nativert.ops import boxes, sampling


@onnx_op("GridSample", domain="com.microsoft")
@onnx_op("GridSample")
def grid_sample(
    x: Array,
    grid: Array,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Array:
    return sampling.grid_sample(
        x,
        grid,
        mode=mode.removeprefix("bi"),
        padding=padding_mode,
        align_corners=bool(align_corners),
    )


@onnx_op("AffineGrid")
def affine_grid(theta: Array, size: Array, *, align_corners: int = 0) -> Array:
    lengths = ops.as_sizes(ops.slice_axis(size, 0, 2, None))
    return sampling.affine_grid(theta, lengths, align_corners=bool(align_corners))


@onnx_op("DeformConv")
def deform_conv(
    x: Array,
    w: Array,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **sliding: Any,
) -> Array:
    window = kernel_window(x, w, **sliding)
    return sampling.deformable_convolve(
        x, w, offsets, window, bias=bias, mask=mask, groups=group, offset_groups=offset_group
    )


@onnx_op("RoiAlign")
def roi_align(
    x: Array,
    regions: Array,
    images: Array,
    *,
    opset: int,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Array:
    transform = coordinate_transformation_mode
    one_of("coordinate_transformation_mode", transform, "half_pixel", "output_half_pixel")
    return sampling.roi_align(
        x,
        regions,
        images,
        (output_height, output_width),
        scale=spatial_scale,
        samples=sampling_ratio,
        aligned=opset >= 16 and transform == "half_pixel",
        maximum=one_of("mode", mode.lower(), "avg", "max") == "max",
    )


@onnx_op("MaxRoiPool")
def max_roi_pool(x: Array, rois: Array, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Array:
    images, regions = ops.split(rois, [1, 4], 1)
    images = ops.cast(ops.flatten(images), INT64)
    return sampling.roi_max_pool(x, regions, images, pooled_shape, scale=spatial_scale)


@onnx_op("NonMaxSuppression")
def non_max_suppression(
    corners: Array,
    scores: Array,
    limit: Array | None = None,
    overlap: Array | None = None,
    threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    message = f"boxes of {describe(corners.shape)} do not fit scores of {describe(scores.shape)}"
    ops.require(corners.ndim == scores.ndim == 3, message)
    ops.require(sizes.equal(corners.shape[0], scores.shape[0]), message)
    ops.same_size(corners.shape[1], scores.shape[2], message)
    a, b = ops.split(corners, [2, 2], -1)
    low, high = (
        (a - b / 2, a + b / 2) if center_point_box else (ops.minimum(a, b), ops.maximum(a, b))
    )
    limit, overlap, threshold = (
        None if x is None or x.size == 0 else scalar(x) for x in (limit, overlap, threshold)
    )
    limit = ops.constant(0) if limit is None else limit
    overlap = ops.constant(0, corners.dtype) if overlap is None else overlap
    return boxes.non_max_suppression(low, high, scores, limit, overlap, threshold)
