"""Activations. The rarer ones come from onnx's function bodies."""

from __future__ import annotations

from collections.abc import Callable

from nativert import ops
from nativert.frontends.onnx.operators.shapes import flatten
from nativert.frontends.onnx.registry import onnx_op
from nativert.frontends.onnx.values import one_of
from nativert.ir.dtypes import widened
from nativert.ir.graph import Array


def _rounded_once(function: Callable[[Array], Array], x: Array) -> Array:
    return ops.cast(function(ops.cast(x, widened(x.dtype))), x.dtype)


@onnx_op("Relu")
def relu(x: Array) -> Array:
    return ops.relu(x)


@onnx_op("LeakyRelu")
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Array:
    return ops.leaky_relu(x, alpha)


@onnx_op("PRelu")
def prelu(x: Array, slope: Array) -> Array:
    return ops.leaky_relu(x, slope)


@onnx_op("ThresholdedRelu")
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    return ops.where(x > alpha, x, 0)


@onnx_op("Elu")
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return _rounded_once(lambda x: ops.elu(x, alpha), x)


@onnx_op("Selu")
def selu(
    x: Array, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Array:
    return _rounded_once(lambda x: ops.elu(x, alpha) * gamma, x)


@onnx_op("Celu")
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return _rounded_once(lambda x: ops.elu(x, alpha, 1 / alpha), x)


@onnx_op("Sigmoid")
def sigmoid(x: Array) -> Array:
    return _rounded_once(ops.sigmoid, x)


@onnx_op("HardSigmoid")
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return _rounded_once(lambda x: ops.hard_sigmoid(x, alpha, beta), x)


@onnx_op("HardSwish")
def hard_swish(x: Array) -> Array:
    return _rounded_once(ops.hard_swish, x)


@onnx_op("Softplus")
def softplus(x: Array) -> Array:
    return _rounded_once(ops.softplus, x)


@onnx_op("Softsign")
def softsign(x: Array) -> Array:
    return _rounded_once(lambda x: x / (1 + ops.absolute(x)), x)


@onnx_op("Gelu")
def gelu(x: Array, *, approximate: str = "none") -> Array:
    by_tanh = one_of("approximate", approximate, "none", "tanh") == "tanh"
    return _rounded_once(lambda x: ops.gelu(x, approximate=by_tanh), x)


def _hardmax(x: Array, axis: int) -> Array:
    axis = ops.one_axis(axis, x.ndim)
    first = ops.argmax(x, axis, keepdims=True)
    return ops.cast(ops.equal(ops.positions(x.shape, axis), first), x.dtype)


_OVER_ROWS: dict[str, Callable[[Array, int], Array]] = {
    "Softmax": ops.softmax,
    "LogSoftmax": ops.log_softmax,
    "Hardmax": _hardmax,
}


@onnx_op(*_OVER_ROWS, since=13)
def over_one_axis(x: Array, *, op_type: str, axis: int = -1) -> Array:
    return _OVER_ROWS[op_type](x, axis)


@onnx_op(*_OVER_ROWS)
def over_last_axes(x: Array, *, op_type: str, axis: int = 1) -> Array:
    if axis in (-1, x.ndim - 1):
        return _OVER_ROWS[op_type](x, axis)
    return ops.reshape(_OVER_ROWS[op_type](flatten(x, axis=axis), 1), x.shape)
