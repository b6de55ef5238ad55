"""The attributes with which ONNX says how a window slides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from nativert import ops
from nativert.frontends.onnx.registry import Declined
from nativert.frontends.onnx.values import one_of
from nativert.ir import sizes
from nativert.ir.graph import Array
from nativert.ir.tracing import describe, specialise
from nativert.ops.pooling import Window

Ints: TypeAlias = tuple[int, ...]
_Width = TypeVar("_Width")


def paired(pads: Sequence[_Width]) -> list[tuple[_Width, _Width]]:
    """All the beginnings and then all the ends, as a pair for each axis."""
    ops.require(len(pads) % 2 == 0, f"{len(pads)} pads do not make pairs")
    return list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))


def padding_rule(auto_pad: str) -> str:
    """The attribute, which some exporters leave empty."""
    return one_of("auto_pad", auto_pad or "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def window_of(
    x: Array,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    **unknown: object,
) -> Window:
    """The window that slides over all but the first two axes of ``x``."""
    if unknown:
        raise Declined(f"the attribute {min(unknown)!r} is not translated")
    message = f"a kernel of {list(kernel_shape)} does not fit the shape {describe(x.shape)}"
    ops.require(len(kernel_shape) == x.ndim - 2, message)
    window = Window(kernel_shape, strides, (), dilations, bool(ceil_mode))
    if padding_rule(auto_pad) == "NOTSET":
        return replace(window, padding=paired(pads))
    if auto_pad == "VALID":
        return window
    padding = []
    for length, step, span in zip(x.shape[2:], window.strides, window.spans, strict=True):
        total = sizes.maximum((sizes.ceil_divide(length, step) - 1) * step + span - length, 0)
        low = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        padding.append((low, total - low))
    return replace(window, padding=padding, ceil_mode=False)


def kernel_window(x: Array, weight: Array, **sliding: Any) -> Window:
    """The window of a convolution, whose weights give its shape."""
    taps = tuple(map(specialise, weight.shape[2:]))
    stated = tuple(sliding.pop("kernel_shape", taps))
    ops.require(
        stated == taps, f"kernel_shape is {list(stated)}, but the weights have {list(taps)}"
    )
    return window_of(x, kernel_shape=taps, **sliding)
