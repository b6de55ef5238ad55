"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nativert import ops
from nativert.frontends.onnx.activations import activation, parameters_of
from nativert.frontends.onnx.registry import onnx_op
from nativert.frontends.onnx.values import one_of
from nativert.ir import sizes
from nativert.ir.graph import Array
from nativert.ir.tracing import describe
from nativert.ops import recurrent
from nativert.ops.recurrent import Activation

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[Activation]:
    """Each function takes the next alpha and the next beta, if it has a use for them."""
    queues = [list(alphas), list(betas)]
    for name in names:
        yield activation(
            name, *(q.pop(0) if q else None for q in queues[: len(parameters_of(name))])
        )


def _layer(
    make_cell: Callable[..., recurrent.Cell],
    defaults: dict[str, str],
    inputs: Sequence[Array],
    bias: Array | None,
    lengths: Array | None,
    initial: Sequence[Array | None],
    *,
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Array, ...]:
    """Runs each direction. ``defaults`` names the function for each of a cell's roles."""
    x, input_weight, hidden_weight = inputs
    ways, width = _DIRECTIONS[one_of("direction", direction, *_DIRECTIONS)], hidden_weight.shape[-1]
    message = f"recurrent weights of {describe(hidden_weight.shape)} do not fit the attributes"
    ops.require(sizes.equal(hidden_weight.shape[0], len(ways)), message)
    ops.require(hidden_size is None or sizes.equal(width, hidden_size), message)
    names = activations or tuple(defaults.values()) * len(ways)
    ops.require(len(names) >= len(defaults) * len(ways), f"{names} are too few activations")
    functions = _activations(names, activation_alpha, activation_beta)
    x = ops.swap_axes(x, 0, layout)
    if lengths is not None:
        ops.check(ops.all((lengths >= 0) & (lengths <= x.shape[0])), "a length is out of range")

    def clipped(role: str, function: Activation) -> Activation:
        if clip is None or role == "output":
            return function
        return lambda gate: function(ops.clip(gate, -clip, clip))

    results = []
    for way, reverse in enumerate(ways):
        parts: dict[str, Any] = {role: clipped(role, next(functions)) for role in defaults}
        parts["input_weight"] = ops.select(input_weight, 0, way)
        parts["hidden_weight"] = ops.select(hidden_weight, 0, way)
        if bias is not None:
            halves = ops.split(ops.select(bias, 0, way), [hidden_weight.shape[1]] * 2, 0)
            parts["input_bias"], parts["hidden_bias"] = halves
        blank = ops.full((1, width), 0, x.dtype)
        state = [blank if given is None else ops.select(given, layout, way) for given in initial]
        y, state = recurrent.recur(
            make_cell(way, **parts), x, state, lengths=lengths, reverse=reverse
        )
        if lengths is not None:
            state = [ops.where(ops.unsqueeze(lengths > 0, 1), last, 0) for last in state]
        results.append([y, *state])
    outputs, *states = zip(*results, strict=True)
    y = ops.move_axes(ops.stack(outputs, 1), 2, 0 if layout else 2)
    return y, *(ops.stack(state, layout) for state in states)


@onnx_op("RNN", since=7)
def rnn(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    **options: Any,
) -> tuple[Array, ...]:
    def cell(_: int, **parts: Any) -> recurrent.Cell:
        return recurrent.Elman(**parts)

    return _layer(cell, {"activation": "Tanh"}, (x, w, r), bias, lengths, [hidden], **options)


@onnx_op("GRU", since=7)
def gru(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    *,
    linear_before_reset: int = 0,
    **options: Any,
) -> tuple[Array, ...]:
    def cell(_: int, **parts: Any) -> recurrent.Cell:
        return recurrent.GRU(order="zrn", reset_first=not linear_before_reset, **parts)

    roles = {"gate": "Sigmoid", "candidate": "Tanh"}
    return _layer(cell, roles, (x, w, r), bias, lengths, [hidden], **options)


@onnx_op("LSTM", since=7)
def lstm(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    memory: Array | None = None,
    peepholes: Array | None = None,
    *,
    input_forget: int = 0,
    **options: Any,
) -> tuple[Array, ...]:
    def cell(way: int, **parts: Any) -> recurrent.Cell:
        own = None if peepholes is None else ops.select(peepholes, 0, way)
        return recurrent.LSTM(order="iofg", peepholes=own, coupled=bool(input_forget), **parts)

    roles = {"gate": "Sigmoid", "candidate": "Tanh", "output": "Tanh"}
    return _layer(cell, roles, (x, w, r), bias, lengths, [hidden, memory], **options)
