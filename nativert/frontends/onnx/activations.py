"""Activations that an attribute names, as recurrent and fused operators do."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from inspect import signature

from nativert import ops
from nativert.frontends.onnx.operators import activations
from nativert.frontends.onnx.registry import Declined
from nativert.ir.graph import Array
from nativert.ops.recurrent import Activation

_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "affine": lambda x, alpha=1.0, beta=0.0: x * alpha + beta,
    "clip": ops.clip,
    "elu": activations.elu,
    "hardsigmoid": activations.hard_sigmoid,
    "hardswish": activations.hard_swish,
    "leakyrelu": activations.leaky_relu,
    "relu": activations.relu,
    "scaledtanh": lambda x, alpha=1.0, beta=1.0: ops.tanh(x * beta) * alpha,
    "selu": activations.selu,
    "sigmoid": activations.sigmoid,
    "softplus": activations.softplus,
    "softsign": activations.softsign,
    "tanh": lambda x: ops.tanh(x),
    "thresholdedrelu": activations.thresholded_relu,
}


def parameters_of(name: str) -> list[str]:
    """The names of the numbers that an activation takes."""
    if name.lower() not in _FUNCTIONS:
        raise Declined(f"the activation {name!r} is not translated")
    return list(signature(_FUNCTIONS[name.lower()]).parameters)[1:]


def activation(name: str, *values: float | None) -> Activation:
    """The function with its first parameters set. None leaves one at its default."""
    given = zip(parameters_of(name), values, strict=False)
    return partial(_FUNCTIONS[name.lower()], **{k: v for k, v in given if v is not None})
