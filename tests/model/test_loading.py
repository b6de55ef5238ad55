"""`load` takes a model in any usual form, and says what is wrong with anything else."""

import io
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest

import nativert
from tests.model.models import MLP, assert_close, from_text, mlp, normal


def zipped(name):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(name, b"\x80\x02}.")
    return stream.getvalue()


def test_a_path_bytes_a_file_and_a_proto_are_the_same_model(tmp_path):
    (path := tmp_path / "named wrongly.pt2").write_bytes(MLP)
    forms = [path, str(path), MLP, bytearray(MLP), io.BytesIO(MLP), onnx.load_from_string(MLP)]
    for form in forms:
        model = nativert.load(form)
        assert model.inputs == (nativert.TensorInfo("x", np.dtype("float32"), ("batch", 64)),)
        assert [info.name for info in model.outputs] == ["y"]
    assert isinstance(model, nativert.Model)
    assert_close(model(normal(3, 64)), mlp(normal(3, 64)))


def test_metadata_is_kept():
    proto = onnx.load_from_string(MLP)
    onnx.helper.set_model_props(proto, {"labels": "a,b"})
    assert nativert.load(proto).metadata == {"labels": "a,b"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "LFS"),
        (b"<!DOCTYPE html><html><body>Sign in</body></html>", "web page"),
        (MLP[: len(MLP) // 2], "cut short"),
        (zipped("archive/data.pkl"), "state dict"),
        (zipped("archive/data.pkl")[:40], "cut download"),
        (pickle.dumps({"weight": [1.0]}, 2), "pickle"),
    ],
    ids=["empty", "lfs", "html", "cut", "state dict", "cut zip", "pickle"],
)
def test_what_is_not_a_model_is_named(tmp_path, content, message):
    (path := tmp_path / "model.onnx").write_bytes(content)
    for form in path, content:
        with pytest.raises(nativert.ModelError, match=message):
            nativert.load(form)


def test_a_missing_file_and_a_folder_are_model_errors(tmp_path):
    with pytest.raises(nativert.ModelError, match=r"absent\.onnx: No such file"):
        nativert.load(tmp_path / "absent.onnx")
    with pytest.raises(nativert.ModelError, match="is a folder"):
        nativert.load(tmp_path)
    with pytest.raises(TypeError, match=r"nativert\.jit"):
        nativert.load(np.sin)


def test_all_unsupported_operators_are_listed_at_once():
    proto = onnx.load_from_string(
        from_text("g (float[2] x) => (float[2] y) { a = mine.Twirl(x) y = mine.Swirl(a) }")
    )
    proto.opset_import.append(onnx.helper.make_opsetid("mine", 1))
    with pytest.raises(nativert.UnsupportedError, match=r"(?s)Twirl.*Swirl|Swirl.*Twirl"):
        nativert.load(proto)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"thread": 2}, TypeError, "Did you mean 'threads'"),
        ({"threads": 0}, ValueError, "threads must be 1 or more"),
        ({"threads": "2"}, TypeError, "threads must be an integer"),
        ({"max_batch": True}, TypeError, "max_batch must be an integer"),
        ({"max_queue": -1}, ValueError, "max_queue must be 0 or more"),
        ({"precision": "half"}, ValueError, "one of 'float32'"),
        ({"debug": "no"}, TypeError, "True or False"),
        ({"layout": {"frames": 1}}, TypeError, "LayoutSettings"),
        ({"observer": 3}, TypeError, "observer must be a function"),
        ({"limiter": 3}, TypeError, "limiter must be"),
    ],
)
def test_a_wrong_option_is_refused_at_load(options, error, message):
    with pytest.raises(error, match=message):
        nativert.load(MLP, **options)


def test_warmup_compiles_in_load():
    assert nativert.load(MLP).statistics().compiles == 0
    model = nativert.load(MLP, warmup=[{"x": normal(2, 64)}])
    assert model.statistics().compiles == 1
    assert model.explain({"x": normal(9, 64)}) is None
    with pytest.raises(nativert.InputError, match="no input 'z'"):
        nativert.load(MLP, warmup=[{"z": 1}])


def test_a_file_that_changes_after_load_never_gives_other_answers(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(MLP)
    compiled = nativert.load(path, warmup=[{"x": normal(1, 64)}])
    fresh = nativert.load(path, cache=False)
    path.write_bytes(bytes(100))
    assert_close(compiled(normal(7, 64)), mlp(normal(7, 64)))
    with pytest.raises(nativert.ModelError, match="changed"):
        fresh(normal(7, 64))


def test_importing_is_light():
    code = """if True:
        import sys, nativert
        assert "numpy" not in sys.modules
        nativert.load, nativert.Model, nativert.open_model, nativert.Error
        heavy = {"onnx", "trio", "rich", "ml_dtypes", "nativert.compiler", "nativert.ops"}
        assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
        assert all(hasattr(nativert, name) for name in nativert.__all__)
    """
    subprocess.run([sys.executable, "-c", code], check=True)
