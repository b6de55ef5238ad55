"""If, Loop and Scan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce

import onnx

from nativert import ops
from nativert.frontends.onnx import hosting, loops, schemas, sizing
from nativert.frontends.onnx.graphs import Graph
from nativert.frontends.onnx.interpreter import Body
from nativert.frontends.onnx.registry import onnx_op
from nativert.frontends.onnx.values import Items, Stacked, Value, scalar
from nativert.ir.dtypes import is_native
from nativert.ir.graph import Array, ancestors, literal, number
from nativert.ir.sizes import Size
from nativert.ir.tracing import can_guard, current, guard, located
from nativert_executor.errors import InputError, ModelError, UnsupportedError

_UNROLLED = 32
"""A loop this short is written out if that keeps its sequences out of Python."""


def _decided(condition: Array) -> bool | None:
    """The condition's value under a guard, if it hangs only on sizes or on integer settings."""
    if (value := literal(condition)) is not None:
        return guard(value.item()) if can_guard(value.item()) else None
    # An integer that keeps changing is a counter, not a setting.
    if not ops.is_decidable(condition, "b" if current().values_vary else "biu"):
        return None
    # Token ids are small integer inputs too, but they differ in every call, and so do lengths.
    for node in ancestors(condition):
        is_data = node.primitive == "parameter" and node.size != 1
        if is_data or (node.primitive == "constant" and not node.is_static):
            return None
    return bool(ops.concrete(condition))


class _InvalidBranch(Exception):
    def __init__(self, side: bool, error: InputError) -> None:
        self.side, self.error = side, error


@onnx_op("If")
def if_(condition: Array, *, then_branch: Body, else_branch: Body) -> list[Value]:
    condition, branches = scalar(condition), {True: then_branch, False: else_branch}
    if (side := _decided(condition)) is not None:
        return branches[side]()
    types: dict[bool, list[onnx.TypeProto]] = {}

    def block(side: bool) -> list[Array]:
        try:
            results = branches[side]()
        except InputError as error:
            raise _InvalidBranch(side, error) from None
        types[side] = [schemas.type_of(result) for result in results]
        return [hosting.boxed(result) for result in results]

    try:
        results = ops.cond(condition, partial(block, True), partial(block, False))
    except _InvalidBranch as invalid:
        # With these shapes that branch can only fail, which matters only if it is taken.
        ops.check(ops.not_equal(condition, invalid.side), str(invalid.error))
        return branches[not invalid.side]()
    except UnsupportedError:
        if not ops.is_decidable(condition):
            raise
        return branches[bool(ops.concrete(condition))]()
    return list(map(hosting.unboxed, results, map(schemas.either, types[True], types[False])))


@onnx_op("Loop", any_value=True)
def loop(limit: Array | None, condition: Array | None, *state: Value, body: Body) -> list[Value]:
    if limit is None and condition is None:
        raise ModelError(located("it has neither a trip count nor a condition, so it never ends"))
    true, kept = ops.constant(True), len(state)

    def step(
        index: Array, state: list[Value], body: Body = body
    ) -> tuple[Array, list[Value], list[Value]]:
        go, *results = body(index, true, *state)
        go = true if condition is None else scalar(hosting.boxed(go))
        return go, results[: len(state)], results[len(state) :]

    trips = None if limit is None else sizing.elements(limit)[0]
    begin = true if condition is None else scalar(condition)
    if lists := _lists_appended_to(body.graph, state):
        rest = [place for place in range(kept) if place not in lists]
        inputs, outputs = body.graph.inputs, body.graph.outputs
        graph = replace(
            body.graph,
            inputs=(*inputs[:2], *(inputs[2 + place] for place in rest)),
            outputs=(
                outputs[0],
                *(outputs[1 + p] for p in rest),
                *outputs[1 + kept :],
                *lists.values(),
            ),
        )
        with suppress(loops.ShapeVaries):
            stacking, others = (
                partial(step, body=replace(body, graph=graph)),
                [state[p] for p in rest],
            )
            final, stacked = loops.iterate(stacking, others, trips, begin, stacks=True, strict=True)
            for place, rows in zip(lists, stacked[-len(lists) :], strict=True):
                final.insert(place, Stacked(rows))
            return [*final, *stacked[: -len(lists)]]
    is_short = isinstance(trips, int) and 0 < trips <= _UNROLLED and number(begin) is True
    if is_short and any(isinstance(value, Items) for value in state):
        assert isinstance(trips, int)
        if (results := _unrolled(step, list(state), trips)) is not None:
            return results
    stacks = len(body.graph.outputs) > 1 + kept
    final, stacked = loops.iterate(step, state, trips, begin, stacks=stacks)
    return [*final, *stacked]


def _lists_appended_to(graph: Graph, state: Sequence[Value]) -> dict[int, str]:
    """The empty sequences that each pass only appends to, by place, with what it appends.

    They are scan outputs in all but name, which is how exporters write ``list.append``.
    """
    uses = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.reads)])
    appends = {
        (node.inputs[0], *node.outputs): node.inputs[1]
        for node in graph.nodes
        if (node.domain, node.op_type, len(node.inputs)) == ("", "SequenceInsert", 2)
    }
    pairs = zip(graph.inputs[2:], graph.outputs[1:], strict=False)
    return {
        place: appends[pair]
        for place, (value, pair) in enumerate(zip(state, pairs, strict=False))
        if isinstance(value, Items) and not value.arrays and is_native(value.dtype)
        if pair in appends and all(uses[name] == 1 for name in pair)
    }


def _unrolled(step: loops.Step, state: list[Value], trips: int) -> list[Value] | None:
    rows = []
    for index in range(trips):
        go, after, row = step(ops.constant(index), state)
        if number(go) is not True:
            return None
        state = list(after)
        rows.append([hosting.boxed(value) for value in row])
    return [*state, *(ops.stack(column) for column in zip(*rows, strict=True))]


def _length(arrays: Sequence[Array]) -> Size:
    message = "its inputs differ in length along the axis that is scanned"
    ops.require(all(x.ndim for x in arrays), "it cannot scan a scalar")
    return reduce(partial(ops.same_size, message=message), (x.shape[0] for x in arrays))


def _in_direction(x: Array, is_reversed: int) -> Array:
    return ops.flip(x, 0) if is_reversed else x


@onnx_op("Scan", since=9)
def scan(
    *inputs: Array,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    kept, true = len(inputs) - num_scan_inputs, ops.constant(True)
    zeros = [0] * (len(inputs) + len(body.graph.outputs))
    ways = zip(
        inputs[kept:], scan_input_axes or zeros, scan_input_directions or zeros, strict=False
    )
    scanned = [_in_direction(ops.move_axes(x, axis, 0), back) for x, axis, back in ways]

    def step(index: Array, state: list[Value]) -> tuple[Array, list[Value], list[Value]]:
        results = body(*state, *(ops.take(x, index) for x in scanned))
        return true, results[:kept], results[kept:]

    stacks = len(body.graph.outputs) > kept
    final, stacked = loops.iterate(step, inputs[:kept], _length(scanned), true, stacks=stacks)
    ways = zip(stacked, scan_output_axes or zeros, scan_output_directions or zeros, strict=False)
    return [*final, *(ops.move_axes(_in_direction(x, back), 0, axis) for x, axis, back in ways)]


@onnx_op("Scan", since=8)
def batched_scan(
    lengths: Array | None,
    *inputs: Array,
    body: Body,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Array]:
    kept, true = len(inputs) - num_scan_inputs, ops.constant(True)

    def one_row(index: Array, _: list[Value]) -> tuple[Array, list[Value], list[Value]]:
        row = [ops.take(x, index) for x in inputs]
        longest = length = _length(row[kept:])
        if lengths is not None:
            length = sizing.natural(ops.take(lengths, index))
            ops.require(length <= longest, "a sequence length is greater than its input's")
            row[kept:] = [ops.narrow(x, 0, 0, length) for x in row[kept:]]
        results = scan(
            *row, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )
        for place, x in enumerate(map(hosting.boxed, results[kept:]), kept):
            results[place] = ops.pad(x, [(0, longest - length)] + [(0, 0)] * (x.ndim - 1))
        return true, [], results

    return loops.iterate(one_row, [], _length(inputs), true, stacks=True)[1]
