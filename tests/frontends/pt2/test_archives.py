"""Reading archives, with no torch: weights, constraints, mutation, and files that are refused."""

import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from nativert import load
from nativert.frontends.pt2 import read
from nativert.frontends.pt2.expressions import Expression
from nativert_executor.errors import ExecutionError, InputError, ModelError, UnsupportedError
from tests.frontends.pt2.archives import LEAF, Builder, container, symbol, zipped

BATCH = symbol("s0")
WEIGHT = np.arange(6, dtype="float32").reshape(2, 3)


def ones(*shape):
    return np.ones(shape, "float32")


def linear(**options):
    builder = Builder(**options)
    builder.store("w", WEIGHT)
    builder.input("x", [BATCH, 3])
    builder.call("y", [BATCH, 2], "aten.linear.default", input="x", weight="w")
    return builder


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_archive_runs_from_a_path_or_from_bytes(compression, tmp_path):
    content = linear().archive("y", compression=compression)
    (tmp_path / "renamed.pt2").write_bytes(content)
    for source in (content, tmp_path / "renamed.pt2"):
        np.testing.assert_array_equal(load(source)(ones(5, 3)), ones(5, 3) @ WEIGHT.T, strict=True)


def test_serving_imports_neither_torch_nor_sympy_nor_onnx(tmp_path):
    (tmp_path / "model.pt2").write_bytes(linear().archive("y"))
    script = (
        "import sys, nativert; nativert.load(sys.argv[1])([[1.0, 2.0, 3.0]]);"
        "assert not {'torch', 'sympy', 'onnx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.pt2"], check=True)


def test_weights_that_share_a_storage_keep_their_own_strides_and_offset():
    builder = linear()
    builder.store("tied", WEIGHT, path="w")
    builder.store("corner", WEIGHT.T[1:], path="w", strides=[1, 3], offset=1)
    weights = read(builder.archive("y")).weights
    assert weights["layer.tied"] is weights["layer.w"]
    np.testing.assert_array_equal(weights["layer.corner"].read(), WEIGHT.T[1:])


def test_a_file_that_changes_after_loading_is_noticed(tmp_path):
    path = tmp_path / "model.pt2"
    path.write_bytes(linear().archive("y"))
    weight = read(path).weights["layer.w"]
    before = weight.read()
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ModelError, match="changed"):
        weight.read()
    np.testing.assert_array_equal(before, WEIGHT)


def test_extra_files_are_metadata():
    builder = linear(entries={"extra/labels.txt": "chat, café"})
    assert read(builder.archive("y")).metadata["labels.txt"] == "chat, café"


def test_pickled_weights_are_refused_by_name():
    builder = linear()
    builder.store("packed", WEIGHT, pickled=True)
    with pytest.raises(UnsupportedError, match=r"never unpickles: layer\.packed"):
        read(builder.archive("y"))


def test_an_unknown_major_schema_version_is_refused():
    with pytest.raises(UnsupportedError, match=r"schema version 9\.20"):
        read(linear(major=9).archive("y"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped({"data.pkl": b""}), "state dict"),
        (zipped({"data.pkl": b"", "code/__torch__.py": b""}), "TorchScript"),
        (zipped({"data/aotinductor/model/model.so": b""}), "AOTInductor"),
        (zipped({"notes.txt": b""}), "no exported program"),
        (zipped({"models/model.json": "{}"}), "damaged"),
        (linear().archive("y")[:-40], "cut download"),
        (linear().archive("nowhere"), "nothing defines"),
        (linear(entries={"data/weights/w": b"1234"}).archive("y"), "too few"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_whole_program_says_what_it_is(content, message):
    with pytest.raises(ModelError, match=message):
        read(content)


def test_unsupported_operators_are_listed_at_once():
    builder = linear()
    builder.call("a", "y", "aten.lgamma.default", self="y")
    builder.call("b", "y", "mine.relu.default", self="a")
    builder.call("c", "y", "aten.relu.future", self="b", slope=2)
    listed = r"aten.lgamma.default \(1\), aten.relu.future \(1\), mine.relu.default \(1\)"
    with pytest.raises(UnsupportedError, match=f"{listed}.*run_decompositions"):
        read(builder.archive("c"))


@pytest.mark.parametrize("text", ["print('hello')", "L['x'].size()[0] in [1]", "(lambda: 1)()"])
def test_a_formula_that_is_not_arithmetic_is_refused(text):
    with pytest.raises(UnsupportedError, match="not arithmetic"):
        read(linear(guards=[text]).archive("y"))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (f"Add(Mul(Integer(-2), {BATCH}), Integer(1))", -13),
        (f"Max(Integer(1), FloorDiv(Pow({BATCH}, Integer(2)), Integer(5)))", 9),
        ("2*s0 + s0 % 4", 17),
        ("1 <= s0 < 7 or not s0 != 3", 0),
    ],
)
def test_formulas_have_pythons_values(text, value):
    assert Expression(text).evaluate({("s0",): 7}.__getitem__) == value


def test_a_range_is_enforced_but_for_its_minimum_of_two():
    model = load(linear(ranges={"s0": (2, 8)}).archive("y"))
    assert [model(ones(n, 3)).shape for n in (0, 1, 8)] == [(0, 2), (1, 2), (8, 2)]
    with pytest.raises(InputError, match=r"axis 0 of input 'x'.*\[9, 3\].*at most 8"):
        model(ones(9, 3))
    with pytest.raises(InputError, match="at least 3"):
        load(linear(ranges={"s0": (3, None)}).archive("y"))(ones(2, 3))


def test_a_derived_size_must_fit_its_formula():
    builder = linear(ranges={"s0": (2, 8), "2*s0 + 1": (5, 17)})
    builder.input("z", [f"Add(Mul(Integer(2), {BATCH}), Integer(1))"])
    model = load(builder.archive("z"))
    assert model(ones(1, 3), ones(3)).shape == (3,)
    with pytest.raises(InputError, match=r"'z'.*\[6\].*must be 2\*s0 \+ 1, which is 7"):
        model(ones(3, 3), ones(6))


def test_the_guards_that_export_recorded_are_enforced():
    guards = ["L['x'].size()[0] % 2 == 0", "L['x'].stride()[0] == 99"]
    model = load(linear(guards=guards).archive("y"))
    assert model(ones(4, 3)).shape == (4, 2)
    with pytest.raises(InputError, match=r"% 2 == 0, but 'x' is \[3, 3\]"):
        model(ones(3, 3))


def test_a_write_through_a_view_reaches_the_callers_array():
    builder = linear()
    builder.call("column", [BATCH], "aten.select.int", self="x", dim=1, index=-1)
    builder.call("doubled", "column", "aten.mul_.Tensor", self="column", other=2)
    x = ones(2, 3)
    np.testing.assert_array_equal(load(builder.archive("y"))(x), ones(2, 3) @ WEIGHT.T)
    np.testing.assert_array_equal(x, [[1, 1, 2], [1, 1, 2]])


def test_a_mutated_buffer_is_kept_between_calls():
    builder = Builder()
    builder.store("total", ones(3), "buffer")
    builder.input("x", [3])
    builder.call("y", "x", "aten.add_.Tensor", self="total", other="x")
    model = load(builder.archive("y"))
    assert [model(ones(3))[0] for _ in range(3)] == [2, 3, 4]


def test_a_model_output_class_becomes_a_dict():
    returned = container("library.Output", [LEAF, LEAF], ["logits", "cache"])
    model = load(linear().archive("y", {"as_none": True}, returned=returned))
    result = model(x=ones(1, 3))
    assert list(result) == ["logits", "cache"] and result["cache"] is None
    assert [output.name for output in model.outputs] == ["logits"]


def test_a_negative_index_into_an_embedding_is_a_fault():
    builder = Builder()
    builder.store("table", WEIGHT)
    builder.input("ids", [BATCH], "int64")
    builder.call("rows", [BATCH, 3], "aten.embedding.default", weight="table", indices="ids")
    model = load(builder.archive("rows"))
    with pytest.raises(ExecutionError, match=r"rows \(aten.embedding\)"):
        model(np.array([0, -1]))
    np.testing.assert_array_equal(model(np.array([1, 0])), WEIGHT[::-1])


def test_an_argument_name_that_is_not_text_is_refused():
    content = zipfile.ZipFile(io.BytesIO(linear().archive("y")))
    entries = {name.partition("/")[2]: content.read(name) for name in content.namelist()}
    entries["models/model.json"] = entries["models/model.json"].replace(b'["x"]', b"[0.5]")
    with pytest.raises(ModelError, match="is not a name"):
        load(zipped(entries))


def test_a_tree_of_results_with_too_many_leaves_is_refused():
    with pytest.raises(ModelError, match="is damaged"):
        load(linear().archive("y", returned=container("builtins.tuple", [LEAF] * 2)))


def one_call(target, **arguments):
    builder = Builder()
    builder.input("x", [BATCH, 4])
    builder.call("y", "x", f"aten.{target}", self="x", **arguments)
    return load(builder.archive("y"))(ones(2, 4))


@pytest.mark.parametrize(
    ("target", "arguments", "message"),
    [
        ("kthvalue.default", {"k": 0}, "no element of rank"),
        ("tensor_split.sections", {"sections": 2**40}, "must give 1 parts"),
    ],
)
def test_an_argument_that_does_not_fit_its_tensor_is_refused(target, arguments, message):
    with pytest.raises(InputError, match=message):
        one_call(target, **arguments)


def test_differences_of_a_huge_order_are_empty():
    assert one_call("diff.default", n=2**40).shape == (2, 0)


def test_a_guard_whose_divisor_might_be_negative_fixes_no_size():
    rows, columns = "L['x'].size()[0]", "L['x'].size()[1]"
    builder = Builder(guards=[f"{rows} % ({rows} * ({columns} // 4 - 1)) != 0"])
    builder.input("x", [BATCH, symbol("s1")])
    builder.call("y", "x", "aten.neg.default", self="x")
    model = load(builder.archive("y"))
    for shape in (2, 40), (3, 40), (5, 120):
        assert model(ones(*shape)).shape == shape
    assert model.statistics().compiles == 1
