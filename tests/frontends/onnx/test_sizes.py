import numpy as np
import pytest

from nativert.frontends.onnx import read
from nativert.ir import sizes
from nativert_executor.errors import ExecutionError
from tests.frontends.onnx.harness import assert_like_onnxruntime, normal, parsed, run, traced


@pytest.mark.parametrize(
    "nodes",
    [
        "half = Div(length, two)",
        "f = Cast<to = 1>(length) g = Div(f, three) h = Ceil(g) half = Cast<to = 7>(h)",
        "f = Cast<to = 1>(length) g = Mul(f, part) half = Cast<to = 7>(g)",
    ],
)
def test_shape_arithmetic_vanishes_and_holds_for_other_lengths(nodes):
    model = parsed(f"""g (float[n] x) => (y)
        <int64[1] two = {{2}}, float three = {{3}}, float[1] part = {{0.75}}> {{
        length = Shape(x)
        {nodes}
        y = ConstantOfShape(half)
    }}""")
    assert_like_onnxruntime(model, *({"x": normal(n)} for n in (1, 6, 7)))
    graph, _ = traced(read(model.SerializeToString()), {"x": normal(6)})
    assert not any(node.primitive == "measure" for node in graph.body.walk())
    assert all(sizes.evaluate(guard, lambda _: 1001) for guard in graph.guards)


def test_float_arithmetic_that_rounds_is_left_to_floats():
    model = parsed("""g (float[n] x) => (y) <float part = {0.7}> {
        length = Shape(x) f = Cast<to = 1>(length) g = Mul(f, part) y = Cast<to = 7>(g)
    }""")
    assert_like_onnxruntime(model, {"x": normal(10)})


def test_a_shape_that_is_an_input_does_not_compile_again():
    model = parsed("g (float[4, 6] x, int64[3] shape) => (y) { y = Reshape(x, shape) }")
    all_feeds = [{"x": normal(4, 6), "shape": np.int64(s)} for s in ([0, -1, 2], [2, 3, 4])]
    assert_like_onnxruntime(model, *all_feeds)
    assert not traced(read(model.SerializeToString()), all_feeds[0])[0].values
    with pytest.raises(ExecutionError, match="Reshape"):
        run(model, all_feeds[0] | {"shape": np.int64([5, -1, 1])})


@pytest.mark.parametrize("step", [1, 2, -1, -3])
@pytest.mark.parametrize("is_fed", [True, False])
def test_slices_clamp_as_onnxruntime_does(step, is_fed):
    for start, end in [(1, 4), (-2, 2**63 - 2), (-100, -(2**63)), (100, -100), (4, 1), (-1, 0)]:
        fed = {"start": np.int64([start]), "end": np.int64([end])}
        model = parsed(f"""g (float[n] x, int64[1] start = {{{start}}}, int64[1] end = {{{end}}})
            => (y) <int64[1] axis = {{0}}, int64[1] step = {{{step}}}> {{
            y = Slice(x, start, end, axis, step)
        }}""")
        assert_like_onnxruntime(model, {"x": normal(5)} | (fed if is_fed else {}))


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (7, "y = Softmax<axis = 1>(x)"),
        (7, "y = Clip<min = -0.5>(x)"),
        (7, "y = Slice<starts = [1], ends = [-1], axes = [2]>(x)"),
        (7, "y, at = TopK<k = 2>(x)"),
        (7, "first, y = Split<axis = 2, split = [1, 3]>(x)"),
        (7, "a = Unsqueeze<axes = [0, 4]>(x) y = Squeeze<axes = [0]>(a)"),
        (11, "y = ReduceSum<axes = [-1], keepdims = 0>(x)"),
        (11, "y = Hardmax<axis = 1>(x)"),
    ],
)
def test_older_opsets_keep_their_meaning(opset, nodes):
    model = parsed(f"g (float[n, 3, 4] x) => (y) {{ {nodes} }}", opset)
    assert_like_onnxruntime(model, {"x": normal(2, 3, 4)})


def test_a_fully_masked_row_is_nan_unless_the_graph_clears_it():
    model = parsed("""g (float[2, 2] x) => (plain, cleared) <float zero = {0}> {
        plain = Softmax(x) bad = IsNaN(plain) cleared = Where(bad, zero, plain)
    }""")
    plain, cleared = run(model, {"x": np.float32([[-np.inf, -np.inf], [0, -np.inf]])})
    np.testing.assert_array_equal(plain, [[np.nan, np.nan], [1, 0]])
    np.testing.assert_array_equal(cleared, [[0, 0], [1, 0]])


def test_a_condition_on_a_late_size_is_checked_once():
    model = parsed("""g (float[1, 1, n] x, bool[n] keep) => (y) <float[1, 1, 1] w = {2}> {
        a = Compress<axis = 2>(x, keep) b = Conv(a, w) c = Conv(b, w) y = Conv(c, w)
    }""")
    feeds = {"x": normal(1, 1, 3), "keep": np.array([True, False, True])}
    assert_like_onnxruntime(model, feeds)
    graph, _ = traced(read(model.SerializeToString()), feeds)
    assert sum(node.primitive == "check" for node in graph.body.walk()) == 1


def test_a_condition_on_sizes_may_choose_between_floats():
    model = parsed("""g (float[n] x) => (y) <int64[1] two = {2}, float a = {0.5}, float b = {3}> {
        length = Shape(x)
        long = Greater(length, two)
        factor = Where(long, a, b)
        y = Mul(x, factor)
    }""")
    assert_like_onnxruntime(model, {"x": normal(2)}, {"x": normal(5)})


@pytest.mark.parametrize("end", [2**31 - 1, 2**63 - 1, -(2**63), 99])
def test_a_backward_slice_to_the_greatest_integer_runs_to_the_start(end):
    model = parsed(f"""g (float[n] x) => (y)
        <int64[1] start = {{3}}, int64[1] end = {{{end}}}, int64[1] back = {{-1}}> {{
        y = Slice(x, start, end, back, back)
    }}""")
    assert_like_onnxruntime(model, {"x": normal(6)})
