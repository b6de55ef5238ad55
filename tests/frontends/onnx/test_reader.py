from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from nativert.frontends.onnx import catalogue, read
from nativert_executor.errors import ExecutionError, InputError, ModelError, UnsupportedError
from tests.frontends.onnx.harness import assert_like_onnxruntime, normal, parsed, run


def source_of(text, **options):
    return read(parsed(text, domains=', "acme": 1').SerializeToString(), **options)


def test_axes_are_lengths_names_or_free():
    model = parsed("g (float[1] x) => (float[1] y) { y = Relu(x) }")
    axes = [3, "batch", "s2 + s50", -1, "-1", "?", 0, None]
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", 1, axes))
    helper.set_model_props(model, {"labels": "a,b"})
    source = read(model.SerializeToString())
    assert source.inputs[0].shape == (3, "batch", "s2 + s50", None, None, None, None, None)
    assert source.metadata == {"labels": "a,b"}


def test_float_tensors_are_weights_and_shapes_are_constants():
    source = source_of("""g (float[2] x) => (float[1, 2] y) <float[2] w = {1, 2}, float s = {3}> {
        c = Constant<value = float[2] {3, 4}>()
        shape = Constant<value = int64[2] {1, 2}>()
        total = Sum(x, w, s, c)
        y = Reshape(total, shape)
    }""")
    assert set(source.weights) == {"w", "c"}


def test_an_initializer_that_is_an_input_may_be_fed():
    model = parsed("g (float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Mul(x, w) }")
    assert [info.optional for info in read(model.SerializeToString()).inputs] == [False, True]
    assert_like_onnxruntime(model, {"x": normal(2)}, {"x": normal(2), "w": -normal(2)})


def test_all_unsupported_operators_are_listed_at_load():
    with pytest.raises(UnsupportedError) as caught:
        source_of("""g (bool c, float[2] x) => (float[2] y) {
            a = acme.Twist(x)
            b = acme.Twist(a)
            unused = acme.Idle(x)
            y = If(c) <then_branch = t () => (p) { p = acme.Fold(b) },
                       else_branch = e () => (q) { q = Imagined(b) }>
        }""")
    text = str(caught.value)
    assert "acme.Twist (2×" in text and "acme.Fold" in text and "Imagined" in text
    assert "Idle" not in text


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add(x, nowhere)", "'nowhere', which no node or input provides"),
        ("a = Relu(y) y = Relu(a)", "cycle"),
        ("y = Relu(x) y = Abs(x)", "made by both"),
        ("y = Add(x)", "lacks its input 'B'"),
        ("y = Concat(x, x)", "lacks its attribute 'axis'"),
    ],
)
def test_an_invalid_graph_is_refused_at_load(nodes, message):
    with pytest.raises(ModelError, match=message):
        source_of(f"g (float[2] x) => (float[2] y) {{ {nodes} }}")


def test_an_opset_that_is_too_old_or_too_new_is_refused():
    text = "g (float[2] x) => (float[2] y) { y = Add(x, x) }"
    for opset, message in ((6, "too old"), (onnx.defs.onnx_opset_version() + 1, "upgrade onnx")):
        with pytest.raises(UnsupportedError, match=message):
            read(parsed(text, opset).SerializeToString())


def test_nodes_may_come_after_their_readers():
    model = parsed("g (float[2] x) => (float[2] y) { y = Neg(a) a = Abs(x) }")
    assert_like_onnxruntime(model, {"x": normal(2)})


def test_any_tensor_can_be_an_output():
    model = parsed("g (float[2] x) => (float[2] y) { hidden = Abs(x) y = Neg(hidden) }")
    x = normal(2)
    np.testing.assert_array_equal(run(model, {"x": x}, ["hidden", "x"]), [abs(x), x])
    with pytest.raises(InputError, match="is it 'hidden'"):
        run(model, {"x": x}, ["hiden"])


def test_annotations_other_than_the_inputs_are_only_hints():
    model = parsed("""g (float[4] a, float[4] b) => (int64[1, n] p, int64[1, n] q) {
        p = NonZero(a) q = NonZero(b)
    }""")
    p, q = run(model, {"a": np.float32([1, 0, 0, 0]), "b": np.float32([0, 1, 1, 1])})
    assert (p.tolist(), q.tolist()) == ([[0]], [[1, 2, 3]])


def test_local_functions_take_attributes_and_defaults():
    header = '<domain: "acme", opset_import: ["": 18, "acme": 1]>'
    model = parsed(
        f"""g (float[n] x) => (float[n] y) {{ a = acme.Twice<slope = 0.5>(x) y = acme.Leak(a) }}
        {header} Twice <slope> (x) => (y) {{ a = acme.Leak<by: float = @slope>(x) y = Add(a, a) }}
        {header} Leak <by: float = 0.25> (x) => (y) {{ y = LeakyRelu<alpha: float = @by>(x) }}""",
        domains=', "acme": 1',
    )
    x = normal(9)
    np.testing.assert_allclose(run(model, {"x": x})[0], np.where(x < 0, x / 4, 2 * x))


def test_a_host_step_feeds_native_operators_unless_it_is_refused():
    model = parsed("g (float[n, 2, 2] x) => (float[n] y) { d = Det(x) y = Relu(d) }")
    assert_like_onnxruntime(model, {"x": normal(5, 2, 2)}, host_ops=True)
    with pytest.raises(UnsupportedError, match=r"Det.*host_ops=False"):
        read(model.SerializeToString(), host_ops=False)


def test_strings_go_in_and_come_out():
    model = parsed(
        """g (string[n] words) => (float[n] y, string[n] marked) <string end = {"!"}> {
            numbers = Cast<to = 1>(words)
            y = Neg(numbers)
            marked = StringConcat(words, end)
        }""",
        20,
    )
    y, marked = run(model, {"words": ["1.5", "-2"]})
    assert (y.tolist(), marked.tolist()) == ([-1.5, 2], ["1.5!", "-2!"])
    with pytest.raises(ExecutionError, match="Cast 'numbers'"):
        run(model, {"words": ["one"]})
    with pytest.raises(UnsupportedError, match="host_ops=False"):
        run(model, {"words": ["1"]}, host_ops=False)


def test_a_classifier_gives_labelled_scores():
    model = parsed(
        """g (float[n, 2] x) => (string[n] label, seq(map(string, float)) scores) {
            best = ArgMax<axis = 1, keepdims = 0>(x)
            label = ai.onnx.ml.CategoryMapper<cats_int64s = [0], cats_strings = ["no"]>(best)
            scores = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(x)
        }""",
        domains=', "ai.onnx.ml": 1',
    )
    assert_like_onnxruntime(model, {"x": normal(6, 2)}, host_ops=True)


def test_probabilities_of_three_classes_which_the_reference_gets_wrong():
    model = parsed(
        """g (float[n, 2] x) => (label, scores) {
            label, scores = ai.onnx.ml.SVMClassifier<
                classlabels_ints = [4, 5, 6], vectors_per_class = [1, 1, 1],
                support_vectors = [1.0, 0.0, 0.0, 1.0, -1.0, -1.0],
                coefficients = [1.0, -1.0, -0.5, 0.5, 0.7, -0.7], rho = [0.1, 0.0, -0.2],
                kernel_type = "RBF", kernel_params = [0.5, 0.0, 3.0],
                prob_a = [-2.0, -1.5, -3.0], prob_b = [0.1, 0.0, -0.1]
            >(x)
        }""",
        domains=', "ai.onnx.ml": 1',
    )
    assert_like_onnxruntime(model, {"x": normal(6, 2)})


def test_errors_name_the_node():
    model = parsed("g (float[n] x, int64[m] i) => (float[m] y) { [lookup] y = Gather(x, i) }")
    with pytest.raises(ExecutionError, match="Gather 'lookup'"):
        run(model, {"x": normal(3), "i": np.int64([0, 3])})


def test_the_operator_page_is_current():
    written = (Path(__file__).parents[3] / "docs/operators.md").read_text()
    if f"to {onnx.defs.onnx_opset_version()} of the default domain" not in written:
        pytest.skip("the page is for another release of onnx")
    assert written == catalogue.page()
