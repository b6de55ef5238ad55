import numpy as np
import pytest

import nativert
from nativert.frontends.onnx import read
from nativert_executor.errors import ExecutionError
from tests.frontends.onnx.harness import (
    assert_like_onnxruntime,
    assert_same,
    normal,
    parsed,
    run,
    run_onnxruntime,
    traced,
)


def primitives(model, feeds):
    graph, _ = traced(read(model.SerializeToString()), feeds)
    return {node.primitive for node in graph.body.walk()}


def test_an_if_on_a_size_is_decided_when_compiling_so_ranks_may_differ():
    model = parsed("""g (float[n, m] x) => (y) <int64[1] one = {1}> {
        width = Shape<start = 1>(x)
        thin = Equal(width, one)
        y = If(thin) <then_branch = t () => (p) { p = Squeeze(x, one) },
                      else_branch = e () => (q) { q = Identity(x) }>
    }""")
    assert_like_onnxruntime(model, {"x": normal(3, 1)}, {"x": normal(3, 2)})
    assert "cond" not in primitives(model, {"x": normal(3, 2)})


def test_an_if_on_a_setting_is_decided_but_one_on_token_ids_is_not():
    text = """g (int64[{}] i, float[n] x) => (float[n] y) <int64 zero = {{0}}> {{
        top = ReduceMax<keepdims = 0>(i)
        c = Greater(top, zero)
        y = If(c) <then_branch = t () => (p) {{ p = Neg(x) }},
                   else_branch = e () => (q) {{ q = Abs(x) }}>
    }}"""
    feeds = [{"i": np.int64([value]), "x": normal(4)} for value in (0, 1)]
    for length, is_native_block in ((1, False), ("k", True)):
        model = parsed(text.format(length))
        assert_like_onnxruntime(model, *feeds)
        assert ("cond" in primitives(model, feeds[0])) == is_native_block


BRANCHING = """g (float[n] x) => (float[k] y) <float zero = {0}, float[3] w = {1, 2, 3}> {
    total = ReduceSum<keepdims = 0>(x)
    c = Greater(total, zero)
    y = If(c) <then_branch = t () => (p) { p = Add(x, w) },
               else_branch = e () => (q) { q = Concat<axis = 0>(x, x) }>
}"""


def test_branches_on_data_may_differ_in_length():
    ones = np.ones(3, np.float32)
    assert_like_onnxruntime(parsed(BRANCHING), {"x": ones}, {"x": -ones})


def test_a_branch_that_does_not_fit_the_shapes_fails_only_when_taken():
    ones = np.ones(2, np.float32)
    assert_like_onnxruntime(parsed(BRANCHING), {"x": -ones})
    with pytest.raises(ExecutionError, match="cannot broadcast"):
        run(parsed(BRANCHING), {"x": ones})


@pytest.mark.parametrize("go", ["Identity(going)", "Less(total, limit)"])
@pytest.mark.parametrize("row", ["Neg(next)", "Compress(next, positive)"])
def test_a_loop_stacks_its_scan_outputs(go, row):
    model = parsed(f"""g (int64 trips, bool begin, float[n] x) => (last, rows)
        <float limit = {{40}}, float zero = {{0}}> {{
        last, rows = Loop(trips, begin, x) <body = b (int64 i, bool going, float[n] state)
            => (bool go, float[n] next, float[m] row) {{
            next = Add(state, state)
            total = ReduceL1<keepdims = 0>(next)
            positive = Greater(next, zero)
            go = {go}
            row = {row}
        }}>
    }}""")
    feeds = {"begin": np.array(True), "x": normal(5)}
    assert_like_onnxruntime(model, *(feeds | {"trips": np.array(n)} for n in (1, 9)))
    for idle in ({"trips": np.array(0)}, {"trips": np.array(3), "begin": np.array(False)}):
        last, rows = run(model, feeds | idle)
        assert (last.tolist(), len(rows)) == (feeds["x"].tolist(), 0)


def test_a_loop_state_may_grow():
    model = parsed("""g (int64 trips, float[n] x) => (y) {
        y = Loop(trips, "", x) <body = b (int64 i, bool go, float[k] state) => (bool on, next) {
            on = Identity(go)
            next = Concat<axis = 0>(state, x)
        }>
    }""")
    assert_like_onnxruntime(model, {"trips": np.array(3), "x": normal(2)})


@pytest.mark.parametrize("length", [3, "n"])
def test_a_loop_may_build_a_sequence_which_is_native_if_the_loop_is_short(length):
    model = parsed(f"""g (float[{length}, 2] x) => (y) <bool true = {{1}}, int64 zero = {{0}}> {{
        shape = Shape(x)
        trips = Gather(shape, zero)
        empty = SequenceEmpty()
        rows = Loop(trips, true, empty) <body = b (int64 i, bool go, seq(float[?]) before)
            => (bool on, seq(float[?]) after) {{
            on = Identity(go)
            row = Gather(x, i)
            after = SequenceInsert(before, row, zero)
        }}>
        stacked = ConcatFromSequence<axis = 1, new_axis = 1>(rows)
        y = Relu(stacked)
    }}""")
    assert_like_onnxruntime(model, {"x": normal(3, 2)}, host_ops=length == "n")


def test_a_scan_follows_its_axes_and_directions():
    model = parsed("""g (float[b] start, float[b, t] x) => (last, totals) {
        last, totals = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[b] before, float[b] item) => (float[b] after, float[b] copy) {
                after = Add(before, item)
                copy = Identity(after)
            }>
    }""")
    feeds = {"start": normal(3), "x": normal(3, 7)}
    assert_like_onnxruntime(model, feeds)
    assert not {"measure", "concat"} & primitives(model, feeds)


def test_sequences_of_known_length_cost_no_host_step():
    model = parsed("""g (float[n, 7] x, int64 at) => (y, count) <int64 three = {3}> {
        parts = SplitToSequence<axis = 1>(x, three)
        whole = SequenceErase(parts)
        count = SequenceLength(parts)
        y = SequenceAt(whole, at)
    }""")
    assert_like_onnxruntime(model, *({"x": normal(2, 7), "at": np.array(at)} for at in (0, -1)))


@pytest.mark.parametrize(
    ("row", "is_native"), [("Gather(x, i)", True), ("Slice(flat, start, end)", False)]
)
def test_a_list_that_a_loop_appends_to_is_native_if_its_items_are_alike(row, is_native):
    model = parsed(f"""g (float[n, 2] x) => (y, count, seq(float[?]) rows)
        <int64 zero = {{0}}, int64[1] start = {{0}}, int64[1] all = {{-1}}> {{
        shape = Shape(x)
        trips = Gather(shape, zero)
        flat = Reshape(x, all)
        empty = SequenceEmpty()
        rows = Loop(trips, "", empty) <body = b (int64 i, bool go, seq(float[?]) before)
            => (bool on, seq(float[?]) after) {{
            on = Identity(go)
            end = Unsqueeze(i, start)
            row = {row}
            after = SequenceInsert(before, row)
        }}>
        count = SequenceLength(rows)
        y = ConcatFromSequence<axis = 0>(rows)
    }}""")
    assert_like_onnxruntime(model, {"x": normal(4, 2)}, host_ops=True)
    graph, _ = traced(read(model.SerializeToString()), {"x": normal(4, 2)}, ["y", "count"])
    assert any(node.primitive == "host" for node in graph.body.walk()) != is_native


@pytest.mark.parametrize("keep", [0, 1])
def test_unbinding_an_axis_does_not_fix_its_length(keep):
    model = parsed(f"""g (float[2, n] x) => (y, last) <int64 end = {{-1}}> {{
        columns = SplitToSequence<axis = -1, keepdims = {keep}>(x)
        last = SequenceAt(columns, end)
        y = ConcatFromSequence<axis = -1, new_axis = 1>(columns)
    }}""")
    assert_like_onnxruntime(model, {"x": normal(2, 5)})
    assert len(traced(read(model.SerializeToString()), {"x": normal(2, 5)})[0].guards) == 1


@pytest.mark.parametrize(("other", "programs"), [("Abs(x)", 4), ("ReduceSum<keepdims = 0>(x)", 8)])
def test_an_if_on_a_counter_stops_compiling_if_its_branches_are_alike(other, programs):
    model = parsed(f"""g (int64 step, float[n] x) => (y) <int64 two = {{2}}> {{
        rest = Mod(step, two)
        late = Less(rest, step)
        y = If(late) <then_branch = t () => (p) {{ p = Neg(x) }},
                     else_branch = e () => (q) {{ q = {other} }}>
    }}""")
    with nativert.load(model, cache=False) as loaded:
        for step in (5, 0, 6, 7, 1, 8, 9, 10):
            feeds = {"step": np.array(step), "x": normal(4)}
            assert_same([loaded.run(feeds)["y"]], run_onnxruntime(model, feeds))
        assert loaded.statistics().compiles == programs
