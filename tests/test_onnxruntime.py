import os
import queue
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as real
import pytest

import nativert
import nativert.onnxruntime as ours
from tests.frontends.onnx.harness import assert_same, normal, parsed

FEEDS = {"x": normal(3, 2)}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    model = parsed("""scaler (float[batch, 2] x, float[2] w = {2, 3})
        => (float[batch, 2] y, int64[batch, 1] best) {
        y = Mul(x, w)
        best = ArgMax<axis = 1>(y)
    }""")
    model.producer_name, model.doc_string = "tests", "Scales."
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    onnx.save(model, path := tmp_path_factory.mktemp("models") / "m.onnx")
    return path


def describe(ort, path):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(path, options, providers=[("CPUExecutionProvider", {})])
    groups = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    meta = session.get_modelmeta()
    return (
        [[(value.name, value.type, value.shape) for value in group] for group in groups],
        [getattr(meta, name) for name in dir(real.ModelMetadata) if name[0] != "_"],
        session.get_providers(),
        ort.get_device(),
    )


def run_in_every_way(ort, path):
    session = ort.InferenceSession(path.read_bytes())
    results = [session.run(None, FEEDS), session.run(["best", "y"], FEEDS | {"w": normal(2)})]
    value = ort.OrtValue.ortvalue_from_numpy(FEEDS["x"])
    results.append([out.numpy() for out in session.run_with_ort_values(["y"], {"x": value})])
    binding, buffer = session.io_binding(), np.zeros((3, 2), np.float32)
    binding.bind_input("x", "cpu", 0, np.float32, value.shape(), value.data_ptr())
    binding.bind_output("y", "cpu", 0, np.float32, buffer.shape, buffer.ctypes.data)
    binding.bind_output("best")
    session.run_with_iobinding(binding)
    return [*results, buffer, binding.copy_outputs_to_cpu()]


def test_a_session_describes_itself_as_onnxruntime_does(path):
    assert describe(ours, path) == describe(real, path)


def test_every_way_of_running_matches_onnxruntime(path):
    assert_same(run_in_every_way(ours, path), run_in_every_way(real, path))


def test_run_async_calls_back_with_results_or_an_error(path):
    session, answers = ours.InferenceSession(path), queue.Queue()
    session.run_async(["y"], FEEDS, lambda *answer: answers.put(answer), "mine")
    (y,), data, error = answers.get(timeout=60)
    assert (data, error) == ("mine", "")
    np.testing.assert_array_equal(y, FEEDS["x"] * np.float32([2, 3]))
    session.run_async(["y"], {}, lambda *answer: answers.put(answer), None)
    assert "missing" in answers.get(timeout=60)[2]
    session.run_async([["y"]], FEEDS, lambda *answer: answers.put(answer), None)
    assert "list" in answers.get(timeout=60)[2]


@pytest.mark.parametrize("ort", [real, ours], ids=["onnxruntime", "nativert"])
def test_mistakes_raise_what_programs_catch(ort, path):
    errors, options = ort.capi.onnxruntime_pybind11_state, ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 3)
    session = ort.InferenceSession(path, options)
    assert session.get_inputs()[0].shape == [3, 2]
    with pytest.raises(ValueError, match="missing"):
        session.run(None, {})
    for shape in ((3, 5), (4, 2)):
        with pytest.raises(errors.InvalidArgument):
            session.run(None, {"x": normal(*shape)})
    with pytest.raises(errors.NoSuchFile):
        ort.InferenceSession(path.with_name("absent.onnx"))
    stopped = ort.RunOptions()
    stopped.terminate = True
    with pytest.raises(errors.Fail, match="terminate"):
        session.run(None, FEEDS, stopped)


def test_a_setting_that_could_change_results_is_refused():
    options = ours.SessionOptions()
    with pytest.raises(nativert.UnsupportedError, match="set_denormal_as_zero"):
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
    with pytest.raises(nativert.UnsupportedError, match="operator library"):
        options.register_custom_ops_library("ops.so")


def test_another_provider_warns_and_runs_on_the_cpu(path):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available"):
        session = ours.InferenceSession(path, providers=["CUDAExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_replacing_the_module_is_the_whole_migration(path):
    program = """
import sys, nativert.onnxruntime
sys.modules["onnxruntime"] = nativert.onnxruntime
from onnxruntime import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert InvalidArgument is nativert.InputError
print(InferenceSession(sys.argv[1]).run(["y"], {"x": [[1.0, 1.0]]})[0])
"""
    output = subprocess.check_output([sys.executable, "-c", program, path], text=True)
    assert output == "[[2. 3.]]\n"


@pytest.mark.parametrize("ort", [real, ours], ids=["onnxruntime", "nativert"])
def test_seeded_nodes_repeat_between_sessions_but_not_between_runs(ort):
    def draws(seed):
        model = parsed(f"g () => (float[8] y) {{ y = RandomNormal<shape = [8], seed = {seed}>() }}")
        session = ort.InferenceSession(model.SerializeToString())
        return [session.run(None, {})[0].tolist() for _ in range(2)]

    first = draws(1.0)
    assert first == draws(1.0) != draws(2.0) and first[0] != first[1]


def test_a_warm_start_does_not_import_onnx(path, tmp_path):
    program = """
import sys, nativert.onnxruntime as ort
session = ort.InferenceSession(sys.argv[1])
session.run(None, {"x": [[1.0, 1.0]]})
print(session.get_inputs(), session.get_outputs(), session.get_modelmeta())
print("onnx" in sys.modules)
"""
    command, cache = [sys.executable, "-c", program, path], {"NATIVERT_CACHE_DIR": str(tmp_path)}
    cold, warm = (
        subprocess.check_output(command, text=True, env=os.environ | cache).splitlines()
        for _ in range(2)
    )
    assert warm == [cold[0], "False"]


@pytest.mark.parametrize("ort", [real, ours], ids=["onnxruntime", "nativert"])
def test_values_are_exchanged_with_other_libraries(ort):
    value = ort.OrtValue.from_dlpack(np.zeros((3, 2), np.float32))
    value.update_inplace(ort.OrtValue.ortvalue_from_numpy(FEEDS["x"]))
    assert_same([np.asarray(value), np.from_dlpack(value)], [FEEDS["x"]] * 2)


@pytest.mark.parametrize("words", [["a", "é"], np.array(["a", "é"])], ids=["list", "unicode"])
def test_strings_that_pass_through_come_back_as_an_array_of_objects(words):
    model = parsed("g (string[n] x) => (string[n] y) { y = Identity(x) }").SerializeToString()
    got, wanted = (ort.InferenceSession(model).run(None, {"x": words})[0] for ort in (ours, real))
    assert (got.dtype, got.tolist()) == (wanted.dtype, wanted.tolist())
