"""Nodes that break their operator's schema, or that would lead a translation astray."""

import locale

import numpy as np
import pytest

import nativert
from nativert import InputError, ModelError, UnsupportedError
from tests.frontends.onnx.harness import assert_same, parsed, run
from tests.frontends.onnx.nodes import fed, one_node

X = {"x": np.ones((1, 4, 2, 2), "float32")}
FUNCTION = '<domain: "own", opset_import: ["": 21]> f <size> (x) => (y)'


def model_of(nodes, function=""):
    graph = f"g (float[1, 4, 2, 2] x) => (y) {{ {nodes} }}"
    return parsed(f"{graph} {FUNCTION} {{ {function} }}" if function else graph, 21, ', "own": 1')


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = DepthToSpace<blocksize = 2.0>(x)", "'blocksize' must be of type INT; got 2.0"),
        ("y = MaxPool<kernel_shape = 2>(x)", "'kernel_shape' must be of type INTS"),
        ("y = MaxPool<kernel_shape = [1.0, 1.0]>(x)", "'kernel_shape' must be of type INTS"),
        ("y = Softmax<axis = [1]>(x)", "'axis' must be of type INT;"),
        ("y = Constant<value = 3>()", "'value' must be of type TENSOR"),
        ("y = Mish(x, x)", "2 inputs, but opset 21 allows 1"),
        ("z, y = Mish(x)", "2 outputs, but opset 21 allows 1"),
        ("y, y = Dropout(x)", "made by both"),
    ],
)
def test_a_node_that_breaks_its_schema_is_refused_at_load(nodes, message):
    with pytest.raises(ModelError, match=message):
        nativert.load(model_of(nodes))


def test_an_attribute_that_a_call_passes_on_is_checked_too():
    function = "y = DepthToSpace<blocksize: int = @size>(x)"
    assert run(model_of("y = own.f<size = 2>(x)", function), X)[0].shape == (1, 1, 4, 4)
    with pytest.raises(ModelError, match="'blocksize' must be of type INT"):
        run(model_of("y = own.f<size = 2.0>(x)", function), X)


@pytest.mark.parametrize(
    "nodes",
    [
        "z, y = own.f(x)",
        """c = Constant<value = bool {1}>()
        z, y = If(c) <then_branch = t () => (p) { p = Neg(x) },
                      else_branch = e () => (q) { q = Abs(x) }>""",
    ],
)
def test_a_node_cannot_name_more_outputs_than_its_graph_gives(nodes):
    with pytest.raises(ModelError, match="names 2 outputs, but gives 1"):
        run(model_of(nodes, "y = Neg(x)"), X)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ('y = DepthToSpace<blocksize = 2, mode = "dcr">(x)', "must be DCR or CRD; got 'dcr'"),
        ('y = Gelu<approximate = "fast">(x)', "must be none or tanh"),
        ('y = ConvTranspose<auto_pad = "FULL">(x, x)', "auto_pad must be NOTSET or"),
        ("y = Constant<number = 3>()", "must have one value"),
        ("y, z = Split<axis = 1, num_outputs = 400000000>(x)", "but it has 2 outputs"),
    ],
)
def test_an_attribute_that_means_nothing_is_refused(nodes, message):
    with pytest.raises(ModelError, match=message):
        run(model_of(nodes), X)


def test_an_empty_auto_pad_leaves_the_pads_in_force():
    def transposed(**attributes):
        inputs = fed(1, 2, 5), fed(2, 3, 3).value
        return run(*one_node("ConvTranspose", *inputs, pads=[1, 1], **attributes))

    assert_same(transposed(auto_pad=""), transposed())


def test_a_float_is_no_step_even_where_there_is_no_schema():
    inputs = np.ones((1, 1, 4), "float32"), np.ones((1, 1, 1), "float32")
    with pytest.raises(ModelError, match="must be whole"):
        run(*one_node("ms.FusedConv", *inputs, strides=[2.0]))


def test_a_mask_that_is_too_small_is_not_read_past_its_end():
    inputs = fed(1, 5, 4), fed(4, 12).value, fed(12).value, np.ones((1, 1, 2, 5), "int32")
    with pytest.raises(InputError, match="does not cover the keys"):
        run(*one_node("ms.Attention", *inputs, num_heads=2))


@pytest.mark.parametrize(
    "node",
    ["LRN<size = {}>", 'MaxPool<kernel_shape = [1, {}], auto_pad = "SAME_UPPER">'],
)
def test_a_window_over_endless_padding_is_refused(node):
    assert run(model_of(f"y = {node.format(99)}(x)"), X)[0].shape == X["x"].shape
    with pytest.raises(UnsupportedError, match="taps beyond its axis"):
        run(model_of(f"y = {node.format(2**40)}(x)"), X)


def test_endless_skips_and_grams_outside_the_pool_are_refused():
    grams = {"ngram_counts": [0, 0], "ngram_indexes": [0], "pool_int64s": [1, 2], "mode": "TF"}
    grams |= {"min_gram_length": 2, "max_gram_length": 2}
    words = np.array([1, 5, 2])
    assert run(*one_node("TfIdfVectorizer", words, max_skip_count=9, **grams))[0].tolist() == [1]
    with pytest.raises(UnsupportedError, match=r"max_skip_count.*limit"):
        run(*one_node("TfIdfVectorizer", words, max_skip_count=2**62, **grams))
    grams["ngram_counts"] = [0, 2**40]
    with pytest.raises(ModelError, match="places in its pool of 2"):
        run(*one_node("TfIdfVectorizer", words, max_skip_count=0, **grams))


def test_a_constant_may_have_more_axes_than_numpy_iterates_over():
    axes = np.zeros((1,) * 40, "int64")
    assert run(*one_node("Unsqueeze", fed(3), axes))[0].shape == (1, 3)


def test_a_model_does_not_set_the_locale_of_the_process(monkeypatch):
    asked = []
    monkeypatch.setattr(locale, "setlocale", lambda _, name=None: asked.append(name))
    model = parsed(
        """g (string[n] x) => (string[n] y) {
            y = StringNormalizer<case_change_action = "UPPER", locale = "C">(x)
        }"""
    )
    assert run(model, {"x": ["a"]})[0].tolist() == ["A"]
    assert "C" not in asked
