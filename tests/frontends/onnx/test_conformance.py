"""onnx's own cases. The whole suite runs with ``pytest -m conformance``, and a sample without."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from nativert_executor.errors import UnsupportedError
from tests.frontends.onnx.harness import assert_same, check_case, node_cases, run

FORMS = "", "_expanded", "_expanded_ver18"
BY_CHANCE = "they expect the very numbers that NumPy's random generator draws"
KNOWN_FAILURES = {
    BY_CHANCE: [
        *(f"test_bernoulli{kind}{form}" for kind in ("", "_double", "_seed") for form in FORMS[:2]),
        *(f"test_training_dropout{kind}" for kind in ("", "_mask", "_default", "_default_mask")),
    ],
    "onnx's own expansion of LogSoftmax rounds the expected values to zero": [
        f"test_logsoftmax_small_log_probability_float{bits}_axis_{axis}{form}"
        for bits in (16, 32, 64)
        for axis in (0, 1, -1)
        for form in FORMS[1:]
    ],
    "they expect a rounding error of 1.9e-7 where the exact result is 0": [
        "test_dft_inverse",
        "test_dft_inverse_opset19",
    ],
    "2 of its 192 float16 results are just outside the tolerance": [
        "test_attention_4d_causal_fp16_expanded"
    ],
    "it counts what hangs over the padding in the average; we agree with onnxruntime": [
        "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    ],
}

NATIVE_AT_LEAST = 1750
LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def failure_of(name, **options):
    try:
        check_case(name, **options)
    except Exception as error:
        return error
    return None


@pytest.mark.conformance
def test_all_node_cases_pass_but_the_known_failures():
    native, failures = 0, {}
    for name in node_cases():
        error = failure_of(name, host_ops=False)
        native += error is None
        if isinstance(error, UnsupportedError):
            error = failure_of(name)
        if error is not None:
            failures[name] = f"{type(error).__name__}: {error}"
    known = {name for names in KNOWN_FAILURES.values() for name in names}
    assert {name: error for name, error in failures.items() if name not in known} == {}
    certain = known.intersection(node_cases()).difference(KNOWN_FAILURES[BY_CHANCE])
    assert certain - set(failures) == set(), "these pass now"
    assert native >= NATIVE_AT_LEAST


@pytest.mark.conformance
@pytest.mark.parametrize("path", sorted(LIGHT.glob("*.onnx")), ids=lambda path: path.stem)
def test_light_models(path):
    graph = onnx.load(path).graph
    stored = {tensor.name for tensor in graph.initializer}
    (image,) = (value for value in graph.input if value.name not in stored)
    shape = [dim.dim_value for dim in image.type.tensor_type.shape.dim]
    count = np.prod(shape)
    # The input that onnx's runner makes, for which the expected output was saved.
    feeds = {image.name: (np.arange(count).reshape(shape) / count).astype(np.float32)}
    expected = numpy_helper.to_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    assert_same(run(path, feeds, host_ops=False)[0], expected, rtol=2e-3)


SAMPLE = """add_bcast argmax_keepdims_random_select_last_index batchnorm_example_training_mode
    cast_FLOAT_to_FLOAT8E4M3FN compress_negative_axis conv_with_autopad_same
    cumsum_1d_reverse_exclusive
    depthtospace_crd_mode_example einsum_batch_diagonal gathernd_example_int32_batch_dim1
    gemm_all_attributes group_normalization_epsilon layer_normalization_3d_axis1_epsilon loop13_seq
    logsoftmax_small_log_probability_float32_axis_1 lrn mish mod_mixed_sign_int32
    onehot_negative_indices optional_get_element_optional_sequence pow_types_int32_float32
    range_float_type_positive_delta reduce_l2_keep_dims_random reversesequence_batch scan_sum
    scatter_elements_with_reduction_max sequence_map_add_2_sequences split_2d_uneven_split_opset18
    top_k_smallest triu_neg unique_not_sorted_without_axis"""


@pytest.mark.parametrize("name", SAMPLE.split())
def test_a_sample_of_node_cases(name):
    check_case(f"test_{name}")
