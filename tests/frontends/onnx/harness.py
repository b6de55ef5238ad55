"""Runs ONNX models on nativert, and compares it with onnx's cases and with onnxruntime.

python -m tests.frontends.onnx.harness [--native-only] [REGEX]
"""

import argparse
import re
import warnings
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper

import nativert
from nativert.ir import tracing


def traced(source, feeds, names=None):
    """The graph that a source gives for these feeds, and the arguments that it takes."""
    names = names or [info.name for info in source.outputs]
    arguments = []
    for info in source.inputs:
        if info.name not in feeds:
            continue
        value = feeds[info.name]
        if info.dtype == object:
            box = np.empty((), object)
            box[()] = value
            arguments.append(tracing.Argument(info.name, box, ()))
            continue
        value = np.asarray(value)
        declared = (None,) * value.ndim if info.shape is None else info.shape
        axes = tuple(f"{info.name}[{i}]" if n is None else n for i, n in enumerate(declared))
        arguments.append(tracing.Argument(info.name, value, axes))

    def function(*arrays):
        given = {argument.name: x for argument, x in zip(arguments, arrays, strict=True)}
        return dict(zip(names, source.function(given, names), strict=True))

    values = [a.example[()] if a.example.dtype == object else a.example for a in arguments]
    return tracing.trace(function, arguments), values


def run(model, feeds, outputs=None, *, host_ops=True):
    """The outputs of a ModelProto, a path or bytes, as a list."""
    with nativert.load(model, host_ops=host_ops) as loaded:
        return list(loaded.run(feeds, outputs).values())


@cache
def node_cases():
    """onnx's node conformance cases, by name."""
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node")}


def _plain(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def assert_same(actual, expected, rtol=1e-3, atol=1e-7):
    """Compares tensors, sequences and optionals, with the tolerances of onnx's own runner."""
    if expected is None or isinstance(expected, dict):
        assert actual == expected
    elif isinstance(expected, list | tuple):
        assert isinstance(actual, list | tuple) and len(actual) == len(expected)
        for left, right in zip(actual, expected, strict=True):
            assert_same(left, _plain(right), rtol, atol)
    elif expected.dtype.kind in "OUS":
        assert actual.shape == expected.shape and actual.tolist() == expected.tolist()
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
            f"got {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
        )
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, expected)
            return
        rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), rtol, atol)


def check_case(name, *, host_ops=True):
    """Runs one of onnx's node cases, such as ``test_relu``."""
    case = node_cases()[name]
    names = [value.name for value in case.model.graph.input]
    for inputs, expected in case.data_sets:
        feeds = dict(zip(names, map(_plain, inputs), strict=False))
        assert_same(run(case.model, feeds, host_ops=host_ops), expected, case.rtol, case.atol)


def run_onnxruntime(model, feeds, outputs=None):
    """What onnxruntime gives for a ModelProto, a path or bytes."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if isinstance(model, onnx.ModelProto):
        model = model.SerializeToString()
    return onnxruntime.InferenceSession(model, options).run(outputs, feeds)


def parsed(text, opset=18, domains=""):
    """A model from a graph, and any functions after it, in ONNX's text syntax."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}{domains}]> {text}')


def assert_like_onnxruntime(model, *all_feeds, host_ops=False):
    """Checks each set of feeds."""
    for feeds in all_feeds:
        expected = run_onnxruntime(model, feeds)
        assert_same(run(model, feeds, host_ops=host_ops), expected, rtol=1e-5, atol=1e-5)


def normal(*shape):
    """Seeded float32 values."""
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def main():
    parser = argparse.ArgumentParser(description="Runs the node cases whose names match.")
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--native-only", action="store_true", help="refuse host steps")
    options = parser.parse_args()
    names = [name for name in node_cases() if re.search(options.pattern, name)]
    passed = 0
    for name in names:
        try:
            check_case(name, host_ops=not options.native_only)
            passed += 1
        except Exception as error:
            print(f"{name}: {type(error).__name__}: {' '.join(str(error).split())[:200]}")
    print(f"{passed} of {len(names)} pass")


if __name__ == "__main__":
    main()
