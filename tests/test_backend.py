import numpy as np
import pytest
from onnx import helper

import nativert
from nativert import backend
from tests.frontends.onnx.harness import normal, parsed


def test_inputs_go_by_position_or_name_and_outputs_too():
    model = parsed("g (float[2] w = {1, 2}, float[2] x) => (float[2] y) { y = Sub(x, w) }")
    prepared, x = backend.prepare(model, threads=1), normal(2)
    for inputs in (x, [x], {"x": x}, [np.float32([1, 2]), x]):
        outputs = prepared.run(inputs)
        np.testing.assert_array_equal(outputs[0], x - np.float32([1, 2]))
        assert outputs["y"] is outputs[0]
    with pytest.raises(nativert.InputError, match="got 3 values"):
        prepared.run([x, x, x])


def test_one_node_runs_in_the_opset_that_is_asked_for():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), np.float32)
    assert backend.run_node(node, [x])[0].max() == 0.5
    assert backend.run_node(node, [x], opset_version=11)[0].max() == 0.25


def test_options_reach_load_and_only_the_cpu_is_supported():
    model = parsed("g (float[2, 2] x) => (float y) { y = Det(x) }")
    assert backend.is_compatible(model)
    assert not backend.is_compatible(model, host_ops=False)
    assert not backend.is_compatible(model, "CUDA:0")
