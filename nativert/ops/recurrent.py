"""Recurrent layers, in one direction, over ``[time, batch, features]``.

A cell says what one step does, and `recur` runs it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from nativert import ops
from nativert.ir.dtypes import INT64, widened
from nativert.ir.graph import Array
from nativert.ir.tracing import describe

Activation: TypeAlias = Callable[[Array], Array]

UNROLLED_STEPS = 4
"""Sequences of a fixed length up to this need no loop."""


@dataclass(frozen=True, kw_only=True)
class Cell:
    """Weights of ``[gates * hidden, features]``, and biases of ``[gates * hidden]``."""

    input_weight: Array
    hidden_weight: Array
    input_bias: Array | None = None
    hidden_bias: Array | None = None

    def project(self, x: Array) -> Array:
        """The part of the gates that does not depend on the state, for all steps at once."""
        biases = [bias for bias in (self.input_bias, self.hidden_bias) if bias is not None]
        return _linear(x, self.input_weight, sum(biases[1:], biases[0]) if biases else None)

    def step(self, projected: Array, *state: Array) -> list[Array]:
        """The next state, whose first array is the step's output."""
        raise NotImplementedError


def _linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    return ops.linear(
        x, ops.cast(weight, x.dtype), bias if bias is None else ops.cast(bias, x.dtype)
    )


def _gates(x: Array, order: str, axis: int = -1) -> dict[str, Array]:
    parts = ops.split(x, [x.shape[axis] // len(order)] * len(order), axis)
    return dict(zip(order, parts, strict=True))


@dataclass(frozen=True, kw_only=True)
class Elman(Cell):
    """The plain recurrent cell. Its state is ``[hidden]``."""

    activation: Activation = ops.tanh

    def step(self, projected: Array, *state: Array) -> list[Array]:
        return [self.activation(projected + _linear(state[0], self.hidden_weight))]


@dataclass(frozen=True, kw_only=True)
class GRU(Cell):
    """Its state is ``[hidden]``. ``order`` places the reset, update (z) and new gates.

    The reset gate scales the hidden state's projection, or with ``reset_first`` the state itself.
    """

    order: str = "rzn"
    reset_first: bool = False
    gate: Activation = ops.sigmoid
    candidate: Activation = ops.tanh

    def project(self, x: Array) -> Array:
        return (
            super().project(x)
            if self.reset_first
            else _linear(x, self.input_weight, self.input_bias)
        )

    def step(self, projected: Array, *state: Array) -> list[Array]:
        (hidden,), given = state, _gates(projected, self.order)
        if self.reset_first:
            weights = _gates(self.hidden_weight, self.order, 0)
            fed = _gates(_linear(hidden, ops.concat([weights["r"], weights["z"]], 0)), "rz")
            recalled = _linear(self.gate(given["r"] + fed["r"]) * hidden, weights["n"])
        else:
            fed = _gates(_linear(hidden, self.hidden_weight, self.hidden_bias), self.order)
            recalled = self.gate(given["r"] + fed["r"]) * fed["n"]
        new = self.candidate(given["n"] + recalled)
        return [new + self.gate(given["z"] + fed["z"]) * (hidden - new)]


@dataclass(frozen=True, kw_only=True)
class LSTM(Cell):
    """Its state is ``[hidden, cell]``. ``order`` places the input, forget, cell (g), output gates.

    ``peepholes`` are the input, output and forget gates' weights on the cell, end to end.
    ``coupled`` forgets what is not input, and ``projection`` is a weight applied to the output.
    """

    order: str = "ifgo"
    peepholes: Array | None = None
    projection: Array | None = None
    coupled: bool = False
    gate: Activation = ops.sigmoid
    candidate: Activation = ops.tanh
    output: Activation = ops.tanh

    def step(self, projected: Array, *state: Array) -> list[Array]:
        hidden, cell = state
        gates = _gates(projected + _linear(hidden, self.hidden_weight), self.order)

        def opened(name: str, cell: Array) -> Array:
            if self.peepholes is None:
                return self.gate(gates[name])
            peephole = _gates(ops.cast(self.peepholes, cell.dtype), "iof")[name]
            return self.gate(gates[name] + peephole * cell)

        admitted = opened("i", cell)
        kept = 1 - admitted if self.coupled else opened("f", cell)
        cell = kept * cell + admitted * self.candidate(gates["g"])
        hidden = opened("o", cell) * self.output(cell)
        return [hidden if self.projection is None else _linear(hidden, self.projection), cell]


def recur(
    cell: Cell,
    x: Array,
    state: Sequence[Array],
    *,
    lengths: Array | None = None,
    reverse: bool = False,
) -> tuple[Array, list[Array]]:
    """Every step's output, and the last state. Each array of state is ``[batch, width]``.

    Past a sequence's own entry in ``lengths`` its state stands still and its outputs are zero.
    """
    ops.require(x.ndim == 3, f"a recurrent layer needs three axes; got {describe(x.shape)}")
    (steps, batch, _), wide = x.shape, widened(x.dtype)
    projected = cell.project(ops.cast(x, wide))
    state = [ops.broadcast_to(ops.cast(s, wide), (batch, s.shape[-1])) for s in state]

    def advance(time: Array, state: Sequence[Array]) -> tuple[Array, list[Array]]:
        new = cell.step(ops.take(projected, time), *state)
        if lengths is None:
            return new[0], new
        live = ops.unsqueeze(time < ops.cast(lengths, INT64), 1)
        kept = [ops.where(live, after, before) for after, before in zip(new, state, strict=True)]
        return ops.where(live, new[0], 0), kept

    def body(_: Array, done: Array, outputs: Array, *state: Array) -> list[Array]:
        time = steps - 1 - done if reverse else done
        output, new = advance(time, state)
        return [done + 1 < steps, done + 1, ops.scatter(outputs, [time], output), *new]

    if isinstance(steps, int) and 0 < steps <= UNROLLED_STEPS:
        rows = {}
        for time in sorted(range(steps), reverse=reverse):
            rows[time], state = advance(ops.constant(time), state)
        outputs = ops.stack([rows[time] for time in range(steps)])
    else:
        blank = ops.full((steps, *state[0].shape), 0, wide)
        start = [ops.constant(steps > 0, bool), ops.constant(0), blank, *state]
        _, _, outputs, *state = ops.repeat(body, start)
    return ops.cast(outputs, x.dtype), [ops.cast(s, x.dtype) for s in state]
