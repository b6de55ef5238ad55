"""The tensors stored in a model, as weights and constants."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from nativert import limits
from nativert.frontends.files import Buffer, File, Storage
from nativert.frontends.onnx.wire import EMBEDDED
from nativert.ir.dtypes import Data, DType
from nativert.ir.graph import Weight
from nativert.ir.primitives import FOLDED_AT_ONCE
from nativert_executor.errors import ModelError

_PACKED_BITS = {"INT2": 2, "INT4": 4, "FLOAT4": 4, "FLOAT6": 6}


@dataclass(frozen=True, eq=False)
class Tensor:
    """A stored tensor: a weight, or the values of a constant."""

    content: Weight | Data

    def read(self) -> Data:
        return self.content.read() if isinstance(self.content, Weight) else self.content


def dtype_of(code: int) -> DType:
    """The dtype for one of ONNX's element types."""
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ModelError(f"{code} is not one of ONNX's element types") from None


def stored(proto: TensorProto | SparseTensorProto, name: str, storage: Storage) -> Tensor:
    """Checks a tensor. Scalars, strings and small integer tensors are read now, the rest later."""
    shape = tuple(proto.dims)
    if min(shape, default=0) < 0:
        raise ModelError(f"tensor {name!r} has the impossible shape {list(shape)}")
    limits.within(len(shape), limits.MOST_AXES, f"the axes of tensor {name!r}")
    read: Callable[[], Data]
    if isinstance(proto, SparseTensorProto):
        values, indices = (stored(part, name, storage) for part in (proto.values, proto.indices))
        dtype, read = values.content.dtype, partial(_densified, name, shape, values, indices)
        made, kept = math.prod(shape) * dtype.itemsize, storage.model.size
        limits.within_growth(made, kept, f"the sparse tensor {name!r}")
    else:
        dtype, read = dtype_of(proto.data_type), _reader(proto, name, storage)
    is_small = dtype.kind in "biu" and math.prod(shape) <= FOLDED_AT_ONCE
    if is_small or not shape or 0 in shape or dtype.kind == "O":
        return Tensor(read())
    return Tensor(Weight(name, shape, dtype, read))


def _reader(proto: TensorProto, name: str, storage: Storage) -> Callable[[], Data]:
    place = {entry.key: entry.value for entry in proto.external_data}
    is_embedded = place.get("location") == EMBEDDED
    if not is_embedded and proto.data_location != TensorProto.EXTERNAL:
        try:
            values = numpy_helper.to_array(proto)
        except (ValueError, TypeError) as error:
            raise ModelError(f"tensor {name!r} is damaged: {error}") from error
        values.flags.writeable = False
        return lambda: values
    file = storage.model if is_embedded else storage.external(place.get("location", ""))
    shape, dtype = tuple(proto.dims), dtype_of(proto.data_type)
    kind = TensorProto.DataType.Name(proto.data_type)
    bits = next((n for part, n in _PACKED_BITS.items() if part in kind), 8 * dtype.itemsize)
    needed = (math.prod(shape) * bits + 7) // 8
    offset, length = place.get("offset") or "0", place.get("length") or str(needed)
    if dtype.hasobject or not (offset.isdecimal() and length.isdecimal()) or int(length) != needed:
        raise ModelError(
            f"tensor {name!r} is damaged: {dtype} {list(shape)} takes {needed} bytes, "
            f"but it claims {length} at offset {offset}"
        )
    if int(offset) + needed > file.size:
        raise ModelError(
            f"tensor {name!r} ends at byte {int(offset) + needed} of {file.name}, which has only "
            f"{file.size}; that file is cut short, or belongs to another model"
        )
    return partial(_fetched, file, int(offset), needed, proto.data_type, shape, bits < 8)


def _fetched(
    file: File | Buffer, offset: int, length: int, code: int, shape: tuple[int, ...], packed: bool
) -> Data:
    raw = file.read(offset, length)
    if packed:
        return numpy_helper.to_array(TensorProto(data_type=code, dims=shape, raw_data=bytes(raw)))
    return np.require(raw.view(dtype_of(code)).reshape(shape), requirements="A")


def _densified(name: str, shape: tuple[int, ...], values: Tensor, indices: Tensor) -> Data:
    dense, places = np.zeros(shape, values.content.dtype), indices.read()
    try:
        flat = places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), shape)
        dense.reshape(-1)[flat] = values.read()
    except (IndexError, ValueError) as error:
        raise ModelError(f"sparse tensor {name!r} is damaged: {error}") from error
    return dense
