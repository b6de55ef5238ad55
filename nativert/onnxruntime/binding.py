"""OrtValue and IOBinding, for memory that the CPU can reach."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nativert.ir.dtypes import Data, DType
from nativert_executor.errors import InputError, UnsupportedError


def _require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise UnsupportedError(f"nativert runs on the CPU only; got the device {device_type!r}")


def _dtype(element_type: Any) -> DType:
    if not isinstance(element_type, int):
        dtype: DType = np.dtype(element_type)
        return dtype
    from nativert.frontends.onnx.tensors import dtype_of

    return dtype_of(element_type)


def _at_address(address: int, shape: Sequence[int], element_type: Any) -> Data:
    dtype = _dtype(element_type)
    length = math.prod(shape) * dtype.itemsize
    if length and not address:
        raise InputError(f"a buffer of shape {list(shape)} cannot be at address 0")
    memory = memoryview((ctypes.c_byte * length).from_address(address))
    return np.frombuffer(memory, dtype).reshape(shape)


@dataclass(frozen=True, eq=False)
class OrtValue:
    """An array, whose memory it shares, or a sequence."""

    content: Any

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Data, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls(np.from_dlpack(data))

    def numpy(self) -> Any:
        return self.content

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Data:
        return np.array(self.content, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.content.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.content.__dlpack_device__()

    def shape(self) -> list[int]:
        return list(self.content.shape)

    def element_type(self) -> int:
        from onnx import helper

        return helper.np_dtype_to_tensor_dtype(self.content.dtype)

    def data_type(self) -> str:
        from nativert.frontends.onnx.header import element_name

        return f"tensor({element_name(self.element_type())})"

    def data_ptr(self) -> int:
        return int(self.content.ctypes.data)

    def tensor_size_in_bytes(self) -> int:
        return int(self.content.nbytes)

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self.content is not None

    def is_tensor(self) -> bool:
        return isinstance(self.content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.content, list)

    def update_inplace(self, data: Data | OrtValue) -> None:
        """Overwrites the array with another of its shape and dtype."""
        own, data = self.content, np.asarray(data)
        if (own.dtype, own.shape) != (data.dtype, data.shape):
            raise InputError(
                f"a buffer of {own.dtype} {list(own.shape)} cannot hold "
                f"{data.dtype} {list(data.shape)}"
            )
        own[...] = data


@dataclass
class IOBinding:
    """The inputs and outputs of `InferenceSession.run_with_iobinding`.

    An output that is bound to None gets a new array in each run.
    """

    session: object = None
    inputs: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, OrtValue | None] = field(default_factory=dict)
    results: list[OrtValue] = field(default_factory=list)

    def bind_cpu_input(self, name: str, arr_on_cpu: Data) -> None:
        self.inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _require_cpu(device_type)
        self.inputs[name] = _at_address(buffer_ptr, shape, element_type)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_cpu(device_type)
        if buffer_ptr is None:
            self.outputs[name] = None
        elif shape is None or element_type is None:
            raise InputError(f"output {name!r} has a buffer, so it needs a shape and a type too")
        else:
            self.outputs[name] = OrtValue(_at_address(buffer_ptr, shape, element_type))

    def get_outputs(self) -> list[OrtValue]:
        return list(self.results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [result.content.copy() for result in self.results]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs.clear()
        self.results.clear()

    def synchronize_inputs(self) -> None:
        """There is no device to wait for."""

    synchronize_outputs = synchronize_inputs
