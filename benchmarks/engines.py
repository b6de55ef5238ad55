"""Loads a model in each runtime. A process imports only the runtime that it measures."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

Feeds = dict[str, Any]
# Takes feeds and gives a call that runs them, so that only the runtime's own work is timed.
Bind = Callable[[Feeds], Callable[[], Any]]


@dataclass(frozen=True)
class Setup:
    """What a process loads. ``cache`` is where runtimes that can keep compiled models keep them."""

    engine: str
    path: Path
    threads: int
    precision: str = "float32"
    cache: Path | None = None


def _nativert(setup: Setup) -> Bind:
    if setup.cache:
        os.environ["NATIVERT_CACHE_DIR"] = str(setup.cache)
    import nativert

    options: dict[str, Any] = {} if setup.precision == "float32" else {"precision": setup.precision}
    model = nativert.load(setup.path, threads=setup.threads, **options)
    if setup.path.suffix == ".pt2":
        return lambda feeds: partial(model, *feeds.values())
    return lambda feeds: partial(model.run, feeds)


def _onnxruntime(setup: Setup) -> Bind:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = setup.threads, 3
    session = onnxruntime.InferenceSession(setup.path, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: partial(session.run, names, feeds)


def _onnxruntime_with_exact_sigmoid(setup: Setup) -> Bind:
    """For a model that ends in Sigmoid. onnxruntime's own is good only to an absolute 1e-7."""
    import numpy as np
    import onnx

    model = onnx.load(setup.path)
    last = [node for node in model.graph.node if node.op_type != "Identity"][-1]
    assert last.op_type == "Sigmoid"
    last.op_type = "Identity"
    bind = _onnxruntime(replace(setup, path=model.SerializeToString()))

    def sigmoid(x: Any) -> Any:
        return (1 / (1 + np.exp(-x.astype(np.float64)))).astype(x.dtype)

    return lambda feeds: lambda: [sigmoid(x) for x in bind(feeds)()]


def _openvino(setup: Setup) -> Bind:
    # The package imports its converter if it can, and the converter sends telemetry.
    for name in ("openvino.tools", "openvino.tools.ovc", "openvino_telemetry"):
        sys.modules[name] = None  # type: ignore[assignment]
    import openvino

    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": setup.threads,
        "ENABLE_HYPER_THREADING": True,  # or it may take fewer threads than the others get
        "INFERENCE_PRECISION_HINT": "bf16" if setup.precision == "bfloat16" else "f32",
        "CACHE_DIR": str(setup.cache or ""),
    }
    request = openvino.Core().compile_model(setup.path, "CPU", config).create_infer_request()
    return lambda feeds: partial(request.infer, feeds, share_inputs=True, share_outputs=True)


def _torch(setup: Setup) -> Bind:
    import torch

    torch.set_num_threads(setup.threads)
    torch.set_grad_enabled(False)
    if setup.engine == "static":
        from benchmarks.zoo import ZOO

        script = torch.jit.script(ZOO[setup.path.stem].module().eval())
        module = torch._C._jit_to_static_module(script._c)
    else:
        module = torch.export.load(setup.path).module()
    return lambda feeds: partial(module, *map(torch.from_numpy, feeds.values()))


LOADERS: dict[str, Callable[[Setup], Bind]] = {
    "nativert": _nativert,
    "onnxruntime": _onnxruntime,
    "exact sigmoid": _onnxruntime_with_exact_sigmoid,
    "openvino": _openvino,
    "torch": _torch,
    "static": _torch,
}
