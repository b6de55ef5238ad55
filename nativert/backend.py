"""The ``onnx.backend`` interface. Keywords go to `nativert.load`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import nativert
from nativert_executor.errors import InputError, UnsupportedError

_RUNNER_KEYWORDS = ("rtol", "atol")
"""onnx's test runner passes a case's tolerances along with its options."""


@dataclass(frozen=True)
class Representation(base.BackendRep):
    """A prepared model."""

    model: nativert.Model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a sequence or a mapping. The outputs can be picked by name too."""
        if not isinstance(inputs, Mapping):
            inputs = self._named(inputs if isinstance(inputs, Sequence) else [inputs])
        results = self.model.run(inputs, **kwargs)
        return base.namedtupledict("Outputs", list(results))(*results.values())

    def _named(self, values: Sequence[Any]) -> dict[str, Any]:
        infos = self.model.inputs
        required = [info.name for info in infos if not info.optional]
        names = required if len(values) == len(required) else [info.name for info in infos]
        if len(values) > len(names):
            raise InputError(f"the model takes the inputs {names}; got {len(values)} values")
        return dict(zip(names, values, strict=False))


def supports_device(device: str) -> bool:
    """Only the CPU."""
    return device.partition(":")[0].upper() == "CPU"


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
    """Whether nativert has all of the model's operators."""
    try:
        prepare(model, device, **options).model.close()
    except UnsupportedError:
        return False
    return True


def prepare(
    model: onnx.ModelProto | str | bytes, device: str = "CPU", **options: Any
) -> Representation:
    """Loads a model, given as a proto, a path or bytes."""
    if not supports_device(device):
        raise UnsupportedError(f"nativert runs on the CPU only; got the device {device!r}")
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    kept = {name: value for name, value in options.items() if name not in _RUNNER_KEYWORDS}
    return Representation(nativert.load(source, **kept))


def run_model(
    model: onnx.ModelProto | str | bytes, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Any, ...]:
    """Loads a model and runs it once."""
    prepared = prepare(model, device, **options)
    try:
        return prepared.run(inputs)
    finally:
        prepared.model.close()


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any] | Mapping[str, Any],
    device: str = "CPU",
    outputs_info: object = None,
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Runs one operator on tensors, in the newest opset unless another is given."""
    if not isinstance(inputs, Mapping):
        inputs = dict(zip(filter(None, node.input), inputs, strict=True))
    feeds = {name: np.asarray(value) for name, value in inputs.items()}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    version = opset_version or onnx.defs.onnx_opset_version()
    model = helper.make_model(
        helper.make_graph([node], node.op_type, declared, outputs),
        opset_imports=[helper.make_opsetid(node.domain, version)],
    )
    return run_model(model, feeds, device, **options)
