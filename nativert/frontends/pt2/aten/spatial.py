"""Convolution, pooling and resampling."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from nativert import ops
from nativert.frontends.pt2.aten.promotion import Pair, Sizes, per_axis
from nativert.frontends.pt2.aten.registry import PROMOTED, WIDENED, aten
from nativert.ir.dtypes import FLOAT64, is_float
from nativert.ir.graph import Array
from nativert.ir.sizes import Size
from nativert.ops import pooling, resizing, sampling
from nativert.ops.pooling import Window
from nativert.ops.transposed import convolve_transposed, fold_columns

Ints = int | Sequence[int]


def _both_sides(padding: Size | Sizes, rank: int) -> list[tuple[Size, Size]]:
    return [(width, width) for width in per_axis(padding, rank)]


@aten("convolution conv1d conv2d conv3d", PROMOTED)
def convolution(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Ints = 1,
    padding: Size | Sizes | str = 0,
    dilation: Ints = 1,
    transposed: bool = False,
    output_padding: Ints = 0,
    groups: int = 1,
) -> Array:
    if x.ndim < weight.ndim:  # no batch axis
        options = stride, padding, dilation, transposed, output_padding, groups
        return ops.squeeze(convolution(ops.unsqueeze(x, 0), weight, bias, *options), 0)
    rank = weight.ndim - 2
    strides, dilations = per_axis(stride, rank), per_axis(dilation, rank)
    if isinstance(padding, str):
        spans = [(n - 1) * gap for n, gap in zip(weight.shape[2:], dilations, strict=True)]
        widths = [(n // 2, n - n // 2) if padding == "same" else (0, 0) for n in spans]
    else:
        widths = _both_sides(padding, rank)
    convolve = (
        partial(convolve_transposed, output_padding=per_axis(output_padding, rank))
        if transposed
        else ops.convolve
    )
    return convolve(
        x, weight, bias, strides=strides, padding=widths, dilations=dilations, groups=groups
    )


aten("conv_transpose1d conv_transpose2d conv_transpose3d", PROMOTED)(
    partial(convolution, transposed=True)
)


def _window(
    rank: int, shape: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool = False
) -> Window:
    """With no stride, the windows lie side by side."""
    shape, stride, dilation = (per_axis(v, rank) for v in (shape, stride or shape, dilation))
    return Window(shape, stride, _both_sides(padding, rank), dilation, ceil_mode)


def _pools(rank: int) -> None:
    @aten(f"max_pool{rank}d max_pool{rank}d_with_indices")
    def max_pool(
        x: Array,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
    ) -> Pair:
        window = _window(rank, kernel_size, stride, padding, dilation, ceil_mode)
        return pooling.max_pool(x, window), pooling.max_pool_indices(x, window)

    @aten(f"avg_pool{rank}d", WIDENED)
    def average_pool(
        x: Array,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Array:
        window = _window(rank, kernel_size, stride, padding, 1, ceil_mode)
        x = x if is_float(x.dtype) else ops.cast(x, FLOAT64)
        if divisor_override:
            return pooling.sum_pool(x, window) / divisor_override
        return pooling.average_pool(x, window, count_padding=count_include_pad)


for _rank in (1, 2, 3):
    _pools(_rank)


@aten("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d", WIDENED)
@aten("_adaptive_avg_pool2d _adaptive_avg_pool3d", WIDENED)
def adaptive_average_pool(x: Array, output_size: Sizes) -> Array:
    return pooling.adaptive_average_pool(x, output_size)


@aten("adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(x: Array, output_size: Sizes) -> Pair:
    places = pooling.adaptive_max_pool_indices(x, output_size)
    return pooling.adaptive_max_pool(x, output_size), places


@aten("max_unpool2d max_unpool3d")
def max_unpool(
    x: Array, indices: Array, output_size: Sizes, stride: Ints = (), padding: Ints = ()
) -> Array:
    return pooling.max_unpool(x, indices, output_size)


@aten("im2col")
def im2col(x: Array, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Array:
    patches = _window(2, kernel_size, stride, padding, dilation).slide(x, 0)
    return ops.flatten(ops.flatten(ops.move_axes(patches, (-2, -1), (-4, -3)), -2), -4, -2)


@aten("col2im")
def col2im(
    x: Array, output_size: Sizes, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Array:
    window = _window(2, kernel_size, stride, padding, dilation)
    folded = fold_columns(x if x.ndim == 3 else ops.unsqueeze(x, 0), output_size, window)
    return folded if x.ndim == 3 else ops.squeeze(folded, 0)


def _upsampling(names: str, mode: str, *, antialias: bool = False) -> None:
    @aten(names)
    def adapter(
        x: Array,
        output_size: Sizes | None,
        align_corners: bool = False,
        scale_factors: Sequence[float] | None = None,
        scales: float | None = None,
        scales_d: float | None = None,
        scales_h: float | None = None,
        scales_w: float | None = None,
    ) -> Array:
        given = scale_factors or [scales_d, scales_h, scales or scales_w][5 - x.ndim :]
        if output_size is None:
            assert scale_factors is not None
            output_size = list(map(resizing.scaled_length, x.shape[2:], scale_factors))
        return resizing.resize(
            x, output_size, mode, scales=given, align_corners=align_corners, antialias=antialias
        )


_upsampling("upsample_nearest1d upsample_nearest2d upsample_nearest3d", "nearest")
_upsampling(" ".join(f"_upsample_nearest_exact{n}d" for n in (1, 2, 3)), "nearest-exact")
_upsampling("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", "linear")
_upsampling("upsample_bicubic2d", "cubic")
_upsampling("_upsample_bilinear2d_aa", "linear", antialias=True)
_upsampling("_upsample_bicubic2d_aa", "cubic", antialias=True)


@aten("grid_sampler grid_sampler_2d grid_sampler_3d", WIDENED)
def grid_sampler(
    x: Array, grid: Array, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Array:
    mode = ("linear", "nearest", "cubic")[interpolation_mode]
    padding = ("zeros", "border", "reflection")[padding_mode]
    return sampling.grid_sample(x, grid, mode=mode, padding=padding, align_corners=align_corners)


@aten("affine_grid_generator", WIDENED)
def affine_grid(theta: Array, size: Sizes, align_corners: bool) -> Array:
    return sampling.affine_grid(theta, size[2:], align_corners=align_corners)
