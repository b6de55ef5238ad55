"""Activation functions."""

from __future__ import annotations

from nativert import ops
from nativert.frontends.pt2.aten.promotion import with_axis
from nativert.frontends.pt2.aten.registry import PROMOTED, WIDENED, aten
from nativert.ir.graph import Array

aten("relu", PROMOTED)(ops.relu)
aten("sigmoid special_expit", WIDENED)(ops.sigmoid)
aten("hardswish", WIDENED)(ops.hard_swish)


@aten("gelu", WIDENED)
def gelu(x: Array, approximate: str = "none") -> Array:
    return ops.gelu(x, approximate=approximate == "tanh")


@aten("silu", WIDENED)
def silu(x: Array) -> Array:
    return x * ops.sigmoid(x)


@aten("mish", WIDENED)
def mish(x: Array) -> Array:
    return x * ops.tanh(ops.softplus(x))


@aten("hardtanh", PROMOTED)
def hardtanh(x: Array, min_val: float = -1, max_val: float = 1) -> Array:
    return ops.clip(x, min_val, max_val)


@aten("relu6", PROMOTED)
def relu6(x: Array) -> Array:
    return ops.clip(x, 0, 6)


@aten("hardsigmoid", WIDENED)
def hardsigmoid(x: Array) -> Array:
    return ops.hard_sigmoid(x)


@aten("leaky_relu", WIDENED)
def leaky_relu(x: Array, negative_slope: float = 0.01) -> Array:
    return ops.leaky_relu(x, negative_slope)


@aten("prelu", WIDENED)
def prelu(x: Array, weight: Array) -> Array:
    slope = ops.per_channel(weight, x.ndim) if x.ndim > 1 else ops.reshape(weight, ())
    return ops.leaky_relu(x, slope)


@aten("elu", WIDENED)
def elu(x: Array, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Array:
    return ops.elu(x, alpha, input_scale) * scale


@aten("selu", WIDENED)
def selu(x: Array) -> Array:
    return elu(x, 1.6732632423543772, 1.0507009873554805)


@aten("celu", WIDENED)
def celu(x: Array, alpha: float = 1) -> Array:
    return elu(x, alpha, 1, 1 / alpha)


@aten("softplus", WIDENED)
def softplus(x: Array, beta: float = 1, threshold: float = 20) -> Array:
    return ops.where(x * beta > threshold, x, ops.softplus(x * beta) / beta)


@aten("log_sigmoid", WIDENED)
def log_sigmoid(x: Array) -> Array:
    return -ops.softplus(-x)


@aten("threshold", PROMOTED)
def threshold(x: Array, threshold: float, value: float) -> Array:
    return ops.where(x <= threshold, value, x)


@aten("hardshrink", PROMOTED)
def hardshrink(x: Array, lambd: float = 0.5) -> Array:
    return ops.where(ops.absolute(x) <= lambd, 0, x)


@aten("softshrink", WIDENED)
def softshrink(x: Array, lambd: float = 0.5) -> Array:
    return x - ops.clip(x, -lambd, lambd)


@aten("glu", WIDENED)
def glu(x: Array, dim: int = -1) -> Array:
    value, gate = ops.split(x, [x.shape[dim] // 2] * 2, dim)
    return value * ops.sigmoid(gate)


@aten("softmax _softmax special_softmax", PROMOTED)
def softmax(x: Array, dim: int, half_to_float: bool = False) -> Array:
    return ops.softmax(with_axis(x), dim)


@aten("_safe_softmax", PROMOTED)
def safe_softmax(x: Array, dim: int) -> Array:
    return ops.softmax(with_axis(x), dim, masked_rows_are_zero=True)


@aten("log_softmax _log_softmax special_log_softmax", PROMOTED)
def log_softmax(x: Array, dim: int, half_to_float: bool = False) -> Array:
    return ops.log_softmax(with_axis(x), dim)
