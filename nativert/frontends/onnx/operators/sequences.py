"""Sequences and optionals: free where their lengths are known, and host steps otherwise."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from nativert import limits, ops
from nativert.frontends.onnx import hosting, loops, schemas, sizing
from nativert.frontends.onnx.interpreter import Body
from nativert.frontends.onnx.registry import onnx_op
from nativert.frontends.onnx.tensors import dtype_of
from nativert.frontends.onnx.values import Items, Opaque, Stacked, Value
from nativert.ir import sizes
from nativert.ir.graph import Array, number
from nativert.ir.tracing import can_guard, located, specialise


def _in_python(function: Callable[..., Any], type_: onnx.TypeProto, *inputs: Value) -> Value:
    reason = "its sequence or optional is known only when it runs"
    return hosting.call(lambda *xs: [function(*xs)], inputs, [schemas.loosened(type_)], reason)[0]


def _sequence_of(tensor: Value) -> onnx.TypeProto:
    return helper.make_sequence_type_proto(schemas.type_of(tensor))


def _position(sequence: Value, position: Array | None, last: int) -> int | None:
    """A known position in a known sequence, which may lie up to ``last`` past its length."""
    if not isinstance(sequence, Items):
        return None
    count = len(sequence.arrays)
    index = count + last if position is None else number(position)
    if index is None:
        return None
    message = f"position {index} is out of range for a sequence of {count}"
    ops.require(-count <= index <= count + last and count + last >= 0, message)
    return index + count if index < 0 else index


@onnx_op("SequenceEmpty")
def sequence_empty(*, dtype: int = TensorProto.FLOAT) -> Value:
    return Items((), dtype_of(dtype))


@onnx_op("SequenceConstruct", any_value=True)
def sequence_construct(*tensors: Value) -> Value:
    arrays = tuple(x for x in tensors if isinstance(x, Array))
    if len(arrays) == len(tensors):
        return Items(arrays, arrays[0].dtype)
    return _in_python(lambda *items: list(items), _sequence_of(tensors[0]), *tensors)


@onnx_op("SequenceLength", any_value=True)
def sequence_length(sequence: Value) -> Value:
    if isinstance(sequence, Items):
        return ops.constant(len(sequence.arrays))
    if isinstance(sequence, Stacked):
        return ops.constant(sequence.array.shape[0])
    return _in_python(len, helper.make_tensor_type_proto(TensorProto.INT64, []), sequence)


@onnx_op("SequenceAt", any_value=True)
def sequence_at(sequence: Value, position: Array) -> Value:
    if isinstance(sequence, Items):
        if (index := _position(sequence, position, -1)) is not None:
            return sequence.arrays[index]
        if len({x.shape for x in sequence.arrays}) == 1:
            sequence = Stacked(ops.stack(sequence.arrays))
    if isinstance(sequence, Stacked):
        return ops.take(sequence.array, ops.reshape(position, ()))
    element = schemas.element_of(schemas.type_of(sequence))
    return _in_python(lambda items, at: items[at.item()], element, sequence, position)


def _inserted(items: list[Any], tensor: Any, position: Any) -> list[Any]:
    index = len(items) if position is None else position.item()
    if abs(index) > len(items):
        raise IndexError(f"position {index} is out of range for a sequence of {len(items)}")
    return [*items[:index], tensor, *items[index:]]


@onnx_op("SequenceInsert", any_value=True)
def sequence_insert(sequence: Value, tensor: Value, position: Array | None = None) -> Value:
    index = _position(sequence, position, 0)
    if index is not None and isinstance(sequence, Items) and isinstance(tensor, Array):
        return Items((*sequence.arrays[:index], tensor, *sequence.arrays[index:]), tensor.dtype)
    return _in_python(_inserted, _sequence_of(tensor), sequence, tensor, position)


def _erased(items: list[Any], position: Any) -> list[Any]:
    kept = list(items)
    del kept[-1 if position is None else position.item()]
    return kept


@onnx_op("SequenceErase", any_value=True)
def sequence_erase(sequence: Value, position: Array | None = None) -> Value:
    index = _position(sequence, position, -1)
    if index is not None and isinstance(sequence, Items):
        return Items(sequence.arrays[:index] + sequence.arrays[index + 1 :], sequence.dtype)
    return _in_python(_erased, schemas.type_of(sequence), sequence, position)


@onnx_op("SplitToSequence")
def split_to_sequence(
    x: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1
) -> Value:
    total = x.shape[ops.one_axis(axis, x.ndim)]
    if split is not None and split.ndim and can_guard(split.size):
        return Items(tuple(ops.split(x, ops.as_sizes(split), axis)), x.dtype)
    squeezes = split is None and not keepdims
    chunk = 1 if split is None else None if split.ndim else sizing.elements(split)[0]
    if chunk == 1 and not isinstance(total, int):
        rows, place = ops.move_axes(x, axis, 0), 1 + axis % x.ndim
        return Stacked(rows if squeezes else ops.unsqueeze(rows, place))
    if sizes.is_size(chunk) and can_guard(total, chunk):
        ops.require(chunk > 0, "the length of its parts must be positive")
        # The number of parts is the graph's structure, so each new number compiles again.
        count = specialise(sizes.ceil_divide(total, chunk))
        limits.within(count, limits.MOST_NODES, located("the parts of a split"))
        lengths = [*[chunk] * (count - 1), total - chunk * (count - 1)][:count]
        parts = ops.split(x, lengths, axis)
        return Items(
            tuple(ops.squeeze(part, axis) if squeezes else part for part in parts), x.dtype
        )

    def parts_of(data: Any, lengths: Any) -> list[Any]:
        length, step = data.shape[axis], 1 if lengths is None else lengths
        ends = np.cumsum(step) if np.ndim(step) else range(step, length + step, step)
        if np.ndim(step) and (np.sum(step) != length or np.any(np.less(step, 0))):
            raise ValueError(f"cannot split an axis of {length} into {step}")
        return [
            part.squeeze(axis) if squeezes else part for part in np.split(data, ends, axis)[:-1]
        ]

    element = ops.full([0] * (x.ndim - squeezes), 0, x.dtype)
    return _in_python(parts_of, _sequence_of(element), x, split)


@onnx_op("ConcatFromSequence", any_value=True)
def concat_from_sequence(sequence: Value, *, axis: int, new_axis: int = 0) -> Value:
    if isinstance(sequence, Items):
        return (ops.stack if new_axis else ops.concat)(sequence.arrays, axis)
    if isinstance(sequence, Stacked):
        rows = sequence.array
        ops.require(rows.shape[0] >= 1, "there is nothing to concatenate")
        axis = ops.one_axis(axis, rows.ndim - (not new_axis))
        rows = ops.move_axes(rows, 0, axis)
        return rows if new_axis else ops.flatten(rows, axis, axis + 1)
    result = schemas.loosened(schemas.element_of(schemas.type_of(sequence)))
    if new_axis and result.tensor_type.HasField("shape"):
        result.tensor_type.shape.dim.add()
    join: Any = np.stack if new_axis else np.concatenate
    return _in_python(lambda items: join(items, axis), result, sequence)


@onnx_op("SequenceMap", any_value=True)
def sequence_map(*inputs: Value, body: Body) -> list[Value]:
    def step(index: Array, outputs: list[Value]) -> tuple[Array, list[Value], list[Value]]:
        results = body(*(sequence_at(x, index) if _is_sequence(x) else x for x in inputs))
        return ops.constant(True), list(map(sequence_insert, outputs, results)), []

    annotations = (body.graph.types[name].tensor_type for name in body.graph.outputs)
    outputs = [sequence_empty(dtype=t.elem_type or TensorProto.FLOAT) for t in annotations]
    if isinstance(inputs[0], Items):
        for index in range(len(inputs[0].arrays)):
            outputs = step(ops.constant(index), outputs)[1]
        return outputs
    count = hosting.boxed(sequence_length(inputs[0]))
    return loops.iterate(step, outputs, count, ops.constant(True), stacks=False)[0]


def _is_sequence(value: Value) -> bool:
    return schemas.type_of(value).HasField("sequence_type")


def _may_be_empty(value: Value) -> bool:
    return isinstance(value, Opaque) and value.type.WhichOneof("value") in ("optional_type", None)


@onnx_op("Optional", any_value=True)
def optional(value: Value = None, *, type: onnx.TypeProto | None = None) -> Value:
    return value


@onnx_op("OptionalHasElement", any_value=True)
def optional_has_element(value: Value = None) -> Value:
    if not _may_be_empty(value):
        return ops.constant(value is not None)
    flag = helper.make_tensor_type_proto(TensorProto.BOOL, [])
    return _in_python(lambda held: held is not None, flag, value)


def _present(held: Any) -> Any:
    if held is None:
        raise ValueError("the optional is empty")
    return held


@onnx_op("OptionalGetElement", any_value=True)
def optional_get_element(value: Value) -> Value:
    ops.require(value is not None, "the optional is empty")
    if not _may_be_empty(value):
        return value
    return _in_python(_present, schemas.element_of(schemas.type_of(value)), value)
