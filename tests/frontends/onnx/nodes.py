"""Models of one node, compared with onnxruntime."""

from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

from tests.frontends.onnx.harness import assert_same, normal, run, run_onnxruntime


@dataclass
class Fed:
    """An input, with symbolic axes but for ``fixed``. Plain arrays are stored in the model."""

    value: np.ndarray
    fixed: tuple = ()


def fed(*shape, fixed=()):
    return Fed(normal(*shape), fixed)


def floats(*values):
    return np.array(values, np.float32)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


def one_node(op_type, *inputs, outputs=1, opset=21, **attributes):
    """The model and its feeds. ``ms.Name`` is in onnxruntime's domain."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    domain = "com.microsoft" if op_type.startswith("ms.") else ""
    node = helper.make_node(
        op_type.removeprefix("ms."), names, results, domain=domain, **attributes
    )
    graph, feeds = helper.make_graph([node], "graph", [], []), {}
    for name, x in zip(names, inputs, strict=True):
        if isinstance(x, Fed):
            feeds[name] = value = np.asarray(x.value)
            axes = [n if i in x.fixed else f"{name}_{i}" for i, n in enumerate(value.shape)]
            kind = helper.np_dtype_to_tensor_dtype(value.dtype)
            graph.input.append(helper.make_tensor_value_info(name, kind, axes))
        elif x is not None:
            graph.initializer.append(numpy_helper.from_array(np.asarray(x), name))
    graph.output.extend(helper.make_empty_tensor_value_info(name) for name in results if name)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def compare(op_type, *inputs, tolerance=2e-5, **options):
    """With a tolerance of 1, quantised results may be one step apart, in a few places."""
    model, feeds = one_node(op_type, *inputs, **options)
    expected, actual = run_onnxruntime(model, feeds), run(model, feeds, host_ops=False)
    if tolerance != 1:
        assert_same(actual, expected, tolerance, tolerance)
        return
    for got, want in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        steps = np.abs(got.astype(int) - want)
        assert steps.max() <= 1 and steps.mean() < 0.05 and len(np.unique(want)) > 3
