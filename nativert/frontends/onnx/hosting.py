"""Host steps: what runs in Python, mostly on onnx's reference implementation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper

from nativert import limits, ops
from nativert.frontends.onnx import schemas
from nativert.frontends.onnx.graphs import Node
from nativert.frontends.onnx.tensors import dtype_of
from nativert.frontends.onnx.values import Items, Opaque, Stacked, Value
from nativert.ir import values
from nativert.ir.dtypes import DType
from nativert.ir.graph import Array
from nativert.ir.sizes import Size
from nativert.ir.tracing import current, located
from nativert_executor.errors import Error, ExecutionError, ModelError

_Type: TypeAlias = "tuple[tuple[Size | None, ...], DType]"
_OBJECT: _Type = (), np.dtype(object)


@dataclass(frozen=True)
class HostFunction:
    """Rebuilds ONNX values from a step's operands, calls ``function``, and checks its results."""

    function: Callable[..., Sequence[Any]]
    arguments: tuple[Callable[[Iterator[Any]], Any], ...]
    results: tuple[tuple[int, DType] | None, ...]
    origin: str
    reason: str

    def __call__(self, *operands: Any) -> list[Any]:
        remaining = iter(operands)
        try:
            with np.errstate(all="ignore"):
                results = self.function(*(rebuild(remaining) for rebuild in self.arguments))
            return [
                result if type_ is None else _as_planned(result, *type_)
                for result, type_ in zip(results, self.results, strict=True)
            ]
        except Exception as error:
            raise ExecutionError(f"{self.origin}: {error.__cause__ or error}") from error


def _as_planned(result: Any, rank: int, dtype: DType) -> Any:
    array = np.asarray(result, dtype)
    if array.ndim != rank:
        raise ValueError(f"its result has {array.ndim} axes, where it was compiled for {rank}")
    return array


def _conformed(value: Any, type_: onnx.TypeProto) -> Any:
    """What a caller gave for an opaque input, in the form that onnx's operators take."""
    match type_.WhichOneof("value"):
        case "tensor_type" if type_.tensor_type.elem_type:
            return np.asarray(value, dtype_of(type_.tensor_type.elem_type))
        case "sequence_type":
            return [_conformed(item, type_.sequence_type.elem_type) for item in value]
        case "optional_type" if value is not None:
            return _conformed(value, type_.optional_type.elem_type)
    return value


def _taken_apart(value: Value) -> tuple[Sequence[Array], Callable[[Iterator[Any]], Any]]:
    """A value's operands, and how to rebuild it. Results may keep arrays, so those are copied."""
    match value:
        case Array():
            return [value], lambda operands: np.array(next(operands))
        case Items(arrays):
            count = len(arrays)
            return arrays, lambda operands: [np.array(next(operands)) for _ in range(count)]
        case Stacked(array):
            return [array], lambda operands: [np.array(row) for row in next(operands)]
        case Opaque(Array() as box, type_):
            return [box], lambda operands: _conformed(next(operands), type_)
        case Opaque(strings):
            return [], lambda _: np.array(strings)
    return [], lambda _: None


def _planned(type_: onnx.TypeProto, lengths: Mapping[str, Size]) -> _Type:
    tensor = type_.tensor_type
    if not tensor.HasField("shape") or tensor.elem_type in (0, onnx.TensorProto.STRING):
        return _OBJECT
    dims = tensor.shape.dim
    shape = (d.dim_value if d.HasField("dim_value") else lengths.get(d.dim_param) for d in dims)
    return tuple(shape), dtype_of(tensor.elem_type)


def call(
    function: Callable[..., Sequence[Any]],
    inputs: Sequence[Value],
    types: Sequence[onnx.TypeProto],
    reason: str,
) -> list[Value]:
    """Runs ``function`` on ONNX values. Numeric results of known rank become arrays again."""
    parts = [_taken_apart(value) for value in inputs]
    operands = [array for arrays, _ in parts for array in arrays]
    lengths = {schemas.name_of(length): length for x in operands for length in x.shape}
    planned = [_planned(type_, lengths) for type_ in types]
    step = HostFunction(
        function,
        tuple(rebuild for _, rebuild in parts),
        tuple(None if dtype.hasobject else (len(shape), dtype) for shape, dtype in planned),
        current().origin,
        reason,
    )
    results = ops.host(step, operands, planned)
    return [Opaque(x, t) if x.dtype.hasobject else x for x, t in zip(results, types, strict=True)]


def boxed(value: Value) -> Array:
    """A value as the one array that can leave a branch, a loop or the model."""
    if isinstance(value, Array):
        return value
    if isinstance(value, Opaque) and isinstance(value.content, Array):
        return value.content
    reason = "strings, sequences and optionals are Python objects"
    return boxed(call(lambda x: [x], [value], [onnx.TypeProto()], reason)[0])


def unboxed(x: Array, type_: onnx.TypeProto) -> Value:
    """Undoes `boxed`."""
    return Opaque(x, type_) if x.dtype.hasobject else x


def as_tensor(value: Value, annotation: onnx.TypeProto | None) -> Value:
    """Makes an array of an opaque numeric tensor, so that what follows it can be native.

    Its rank is taken from this call or else from the file, and is checked in every run.
    """
    if not (isinstance(value, Opaque) and isinstance(value.content, Array)):
        return value
    tensor = value.type.tensor_type
    if tensor.elem_type in (0, onnx.TensorProto.STRING):
        return value
    try:
        example = values.example(value.content)
    except Error:  # in a branch that this call does not take
        example = None
    if example is not None:
        rank = np.ndim(example)
    elif annotation is not None and annotation.tensor_type.HasField("shape"):
        rank = len(annotation.tensor_type.shape.dim)
    else:
        return value
    type_ = helper.make_tensor_type_proto(tensor.elem_type, [None] * rank)
    return call(lambda x: [x], [value], [type_], "its rank is known only when it runs")[0]


@dataclass(frozen=True)
class _Reference:
    proto: onnx.NodeProto
    opset: int

    @cached_property
    def evaluator(self) -> Any:
        from onnx.reference import ReferenceEvaluator

        return ReferenceEvaluator(self.proto, opsets={self.proto.domain: self.opset})

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        feeds = {name: x for name, x in zip(self.proto.input, inputs, strict=True) if name}
        return self.evaluator.run(None, feeds)  # type: ignore[no-any-return]


def has_reference(domain: str, op_type: str, opset: int) -> bool:
    """Whether onnx has an implementation of this operator."""
    from onnx.reference import ops as standard
    from onnx.reference.ops import aionnx_preview_training, aionnxml

    packages: dict[str, Any] = {
        "": standard,
        "ai.onnx.ml": aionnxml,
        "ai.onnx.preview.training": aionnx_preview_training,
    }
    if domain not in packages or not schemas.find(domain, op_type, opset):
        return False
    try:
        packages[domain].load_op(domain, op_type, opset)
    except (NotImplementedError, RuntimeError):
        return False
    return True


def _check_grams(attributes: Mapping[str, Any]) -> None:
    """The reference loops as often as these numbers say, whatever the input and the pool hold."""
    limits.within(attributes["max_skip_count"], limits.MOST_SKIPS, located("max_skip_count"))
    pool = attributes.get("pool_int64s") or attributes.get("pool_strings", ())
    if not all(0 <= start <= len(pool) for start in attributes["ngram_counts"]):
        raise ModelError(located(f"its ngram_counts must be places in its pool of {len(pool)}"))


def reference_step(
    node: Node, inputs: Sequence[Value], attributes: Mapping[str, Any], reason: str
) -> list[Value]:
    """Runs a node on onnx's reference implementation."""
    if node.op_type == "TfIdfVectorizer":
        _check_grams(attributes)
    if node.op_type == "StringNormalizer":
        # The reference would make it the whole process's locale, and then not use it.
        attributes = {name: value for name, value in attributes.items() if name != "locale"}
    proto = schemas.standalone(node, attributes)
    types = schemas.result_types(proto, node.opset, inputs)
    return call(_Reference(proto, node.opset), inputs, types, reason)
