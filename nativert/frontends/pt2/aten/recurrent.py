"""Recurrent layers and their cells."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from nativert import ops
from nativert.frontends.pt2.aten.randomness import dropout as drop
from nativert.frontends.pt2.aten.registry import WIDENED, aten
from nativert.ir.graph import Array
from nativert.ops.recurrent import GRU, LSTM, Cell, Elman, recur

State = Array | Sequence[Array]
_FIELDS = ("input_weight", "hidden_weight", "input_bias", "hidden_bias")


def _listed(state: State) -> Sequence[Array]:
    return [state] if isinstance(state, Array) else state


def _family(name: str, kind: Callable[..., Cell]) -> None:
    @aten(f"{name}_cell", WIDENED)
    def one_step(
        x: Array,
        hx: State,
        w_ih: Array,
        w_hh: Array,
        b_ih: Array | None = None,
        b_hh: Array | None = None,
    ) -> tuple[Array, ...]:
        cell = kind(**dict(zip(_FIELDS, (w_ih, w_hh, b_ih, b_hh), strict=True)))
        return tuple(cell.step(cell.project(x), *_listed(hx)))

    @aten(f"{name}.input", WIDENED)
    def layers(
        x: Array,
        hx: State,
        params: Sequence[Array],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Array, ...]:
        directions = 1 + bidirectional
        each = len(params) // (num_layers * directions)
        fields = (*_FIELDS[: 4 if has_biases else 2], "projection")
        x, finals = ops.swap_axes(x, 0, int(batch_first)), []
        for layer in range(num_layers):
            x, outputs = drop(x, dropout, train and layer > 0)[0], []
            for index in range(layer * directions, (layer + 1) * directions):
                cell = kind(**dict(zip(fields, params[index * each :][:each], strict=False)))
                first = [ops.select(state, 0, index) for state in _listed(hx)]
                output, last = recur(cell, x, first, reverse=index % directions == 1)
                outputs.append(output)
                finals.append(last)
            x = ops.concat(outputs, -1)
        return ops.swap_axes(x, 0, int(batch_first)), *map(ops.stack, zip(*finals, strict=True))


_family("lstm", LSTM)
_family("gru", GRU)
_family("rnn_tanh", Elman)
_family("rnn_relu", partial(Elman, activation=ops.relu))
