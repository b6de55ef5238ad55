"""Pooling, transposed convolution, resizing, padding and sampling agree with onnxruntime."""

import numpy as np
import pytest

from nativert_executor.errors import InputError
from tests.frontends.onnx.harness import normal, run
from tests.frontends.onnx.nodes import Fed, compare, fed, floats, one_node

IMAGE = fed(2, 4, 9, 8, fixed=(1,))
WINDOWS = [
    {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 2, 1], "ceil_mode": 1},
    {"kernel_shape": [2, 3], "dilations": [3, 2], "pads": [1, 1, 0, 2]},
    {"kernel_shape": [4, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
]


@pytest.mark.parametrize("window", WINDOWS)
def test_pooling(window):
    compare("MaxPool", IMAGE, outputs=2, storage_order=int("pads" in window), **window)
    compare("AveragePool", IMAGE, **window)
    compare("AveragePool", IMAGE, count_include_pad=1, **window)


def test_norms_of_windows():
    compare("LpPool", IMAGE, p=3, **WINDOWS[0])
    compare("GlobalLpPool", IMAGE)


def test_a_window_larger_than_the_input_is_refused():
    with pytest.raises(InputError, match=r"window of \[10, 2\].*\[2, 4, 9, 8\]"):
        run(*one_node("MaxPool", IMAGE, kernel_shape=[10, 2]))


@pytest.mark.parametrize(
    "options",
    [
        {"strides": [2, 3], "pads": [1, 0, 2, 4], "output_padding": [1, 2], "group": 2},
        {"strides": [2, 1], "dilations": [3, 2], "pads": [5, 1, 0, 0]},
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 3], "auto_pad": "SAME_LOWER"},
        {"strides": [2, 2], "output_shape": [18, 17]},
    ],
)
def test_transposed_convolution(options):
    bias = normal(3 * options.get("group", 1))
    compare("ConvTranspose", IMAGE, normal(4, 3, 3, 4), bias, **options)


def test_columns_fold_into_images():
    options = {"strides": [2, 1], "pads": [1, 0, 1, 1], "dilations": [1, 2]}
    compare("Col2Im", fed(2, 12, 20), [7, 6], [3, 2], **options)


@pytest.mark.parametrize(
    ("mode", "transform", "options"),
    [
        ("nearest", "asymmetric", {"nearest_mode": "floor"}),
        ("nearest", "half_pixel", {}),
        ("nearest", "align_corners", {"nearest_mode": "round_prefer_ceil"}),
        ("linear", "pytorch_half_pixel", {}),
        ("linear", "half_pixel_symmetric", {}),
        ("linear", "half_pixel", {"antialias": 1}),
        ("cubic", "half_pixel", {"exclude_outside": 1, "cubic_coeff_a": -0.5}),
    ],
)
def test_resizing(mode, transform, options):
    options = {"mode": mode, "coordinate_transformation_mode": transform, **options}
    compare("Resize", IMAGE, None, floats(1, 1, 3, 0.7), **options)
    compare("Resize", IMAGE, None, None, [2, 4, 4, 13], **options)


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil"])
def test_nearest_breaks_ties_that_rounding_has_moved(rounding):
    compare("Resize", fed(30, 30), None, floats(1.1, 1.3), nearest_mode=rounding)


def test_older_resizing():
    compare("Resize", IMAGE, floats(1, 1, 0.6, 1.7), opset=10)
    compare("Upsample", IMAGE, floats(1, 1, 2, 1.5), opset=9, mode="linear")
    compare("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 3.0], opset=7)


def test_resizing_keeps_the_aspect_ratio():
    options = {"axes": [2, 3], "keep_aspect_ratio_policy": "not_smaller", "mode": "linear"}
    compare("Resize", IMAGE, None, None, [5, 13], **options)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_padding(mode):
    compare("Pad", IMAGE, [0, 0, 2, -1, 0, 0, 3, 4], mode=mode)
    compare("Pad", IMAGE, Fed(np.array([2, -1, 3, 4]), (0,)), None, [2, -1], mode=mode)


@pytest.mark.parametrize(
    ("mode", "padding", "corners"),
    [
        ("linear", "zeros", 0),
        ("linear", "reflection", 1),
        ("nearest", "reflection", 0),
        ("cubic", "zeros", 1),
        ("cubic", "border", 0),
        ("cubic", "reflection", 0),
    ],
)
def test_grid_sampling(mode, padding, corners):
    grid = fed(2, 5, 6, 2, fixed=(3,))
    compare("GridSample", IMAGE, grid, mode=mode, padding_mode=padding, align_corners=corners)


def test_deformable_convolution():
    inputs = normal(6, 2, 3, 2), fed(2, 24, 5, 7), normal(6), fed(2, 12, 5, 7)
    options = {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 0, 1, 0]}
    compare("DeformConv", IMAGE, *inputs, **options)


REGIONS = floats([0, 0, 15, 17], [3.3, 1.2, 7.9, 30], [-6, -5, 4, 4], [5, 5, 5, 5])


@pytest.mark.parametrize("options", [{}, {"sampling_ratio": 2, "mode": "max"}, {"opset": 10}])
def test_aligned_regions(options):
    sizes = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5}
    compare("RoiAlign", IMAGE, Fed(REGIONS), Fed(np.array([1, 0, 1, 0])), **sizes, **options)


def test_pooled_regions():
    rois = np.concatenate([floats([1], [0], [1], [0]), REGIONS], 1)
    compare("MaxRoiPool", IMAGE, Fed(rois), pooled_shape=[3, 2], spatial_scale=0.5)


@pytest.mark.parametrize(("limit", "threshold"), [(4, 0.0), (2**62, -1.0), (5, 9.0)])
def test_suppression_keeps_the_same_boxes_in_the_same_order(limit, threshold):
    boxes, scores = fed(2, 60, 4, fixed=(2,)), Fed(normal(2, 3, 60).round(1))
    compare("NonMaxSuppression", boxes, scores, [limit], floats(0.2), floats(threshold))
