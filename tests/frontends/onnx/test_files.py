import io
import os
import pickle
import tracemalloc
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from nativert.frontends.onnx import read
from nativert_executor.errors import ModelError
from tests.frontends.onnx.harness import normal, parsed, run

WEIGHT = normal(40, 40)
X = normal(2, 40)


def product(tensor=None):
    model = parsed("g (float[n, 40] x) => (float[n, 40] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(tensor or numpy_helper.from_array(WEIGHT, "w"))
    return model


def save_external(path, location, **place):
    tensor = TensorProto(name="w", dims=WEIGHT.shape, data_type=TensorProto.FLOAT)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **place}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(product(tensor).SerializeToString())
    return path


def assert_multiplies(model):
    np.testing.assert_allclose(run(model, {"x": X})[0], X @ WEIGHT, atol=1e-5)


@pytest.mark.parametrize("raw", [True, False])
def test_embedded_weights_load_from_a_path_and_from_bytes(tmp_path, raw):
    values = WEIGHT.tobytes() if raw else WEIGHT
    model = product(helper.make_tensor("w", TensorProto.FLOAT, WEIGHT.shape, values, raw=raw))
    onnx.save(model, tmp_path / "m.onnx")
    assert_multiplies(tmp_path / "m.onnx")
    assert_multiplies(model)


def test_external_data_may_be_misaligned_and_in_a_subfolder(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w").write_bytes(bytes(65) + WEIGHT.tobytes())
    assert_multiplies(save_external(tmp_path / "m.onnx", "data/w", offset=65))


def test_a_hugging_face_cache_of_links_loads(tmp_path):
    save_external(tmp_path / "blobs/1", "m.onnx_data")
    (tmp_path / "blobs/2").write_bytes(WEIGHT.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/m.onnx").symlink_to("../blobs/1")
    (tmp_path / "snapshot/m.onnx_data").symlink_to("../blobs/2")
    assert_multiplies(tmp_path / "snapshot/m.onnx")


@pytest.mark.parametrize("location", ["../w", "{folder}/w", "link", ""])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    (tmp_path / "w").write_bytes(WEIGHT.tobytes())
    path = save_external(tmp_path / "model/m.onnx", location.format(folder=tmp_path))
    (tmp_path / "model/link").symlink_to("../w")
    with pytest.raises(ModelError, match="outside its folder"):
        read(path)


@pytest.mark.parametrize(
    ("location", "place", "message"),
    [
        ("w", {"offset": 4}, "cut short"),
        ("w", {"offset": -4}, "damaged"),
        ("w", {"length": 12}, "takes 6400 bytes"),
        ("gone", {}, "copy it along with the model"),
    ],
)
def test_external_data_that_is_not_all_there_is_refused_at_load(tmp_path, location, place, message):
    (tmp_path / "w").write_bytes(WEIGHT.tobytes())
    with pytest.raises(ModelError, match=message):
        read(save_external(tmp_path / "m.onnx", location, **place))


def test_bytes_cannot_name_external_data(tmp_path):
    with pytest.raises(ModelError, match="load it by its path"):
        read(save_external(tmp_path / "m.onnx", "w").read_bytes())


def archive():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        file.writestr("archive/data.pkl", b"")
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
        (b"\n<!DOCTYPE html>\n<html><body>Not found</body></html>", "web page"),
        (product().SerializeToString()[:3000], "cut short"),
        (product().SerializeToString().replace(b"MatMul", b"Mat\xfful"), "damaged"),
        (pickle.dumps({"weight": [1.0]}), "state dict"),
        (archive(), "zip archive"),
        (b'\x10\0\0\0\0\0\0\0{"w":{"dtype":1}}', "safetensors"),
        (b"plain words", "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_model_is_named(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=message):
        read(tmp_path / "m.onnx")


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(ModelError, match="No such file"):
        read(tmp_path / "m.onnx")
    with pytest.raises(ModelError, match="is a folder"):
        read(tmp_path)


@pytest.mark.parametrize(
    "content",
    [b"", product(numpy_helper.from_array(-WEIGHT, "w")).SerializeToString()],
    ids=["cut", "same size"],
)
def test_weights_are_not_read_from_a_file_that_was_overwritten(tmp_path, content):
    onnx.save(product(), path := tmp_path / "m.onnx")
    source = read(path)
    path.write_bytes(content)
    with pytest.raises(ModelError, match="has changed"):
        source.weights["w"].read()


def test_weights_outlive_a_file_that_was_deleted(tmp_path):
    onnx.save(product(), path := tmp_path / "m.onnx")
    source = read(path)
    path.unlink()
    np.testing.assert_array_equal(source.weights["w"].read(), WEIGHT)


def test_a_file_over_two_gigabytes_loads_without_its_weights(tmp_path):
    def varint(number):
        return (
            bytes([number & 0x7F | 0x80]) + varint(number >> 7) if number > 127 else bytes([number])
        )

    count = 2**29 + 1
    head = TensorProto(name="big", dims=[count], data_type=TensorProto.FLOAT).SerializeToString()
    # A second `graph` field is merged into the first. Its tensor's bytes are a hole in the file.
    for tag, inner in ((b"\x4a", False), (b"\x2a", True), (b"\x3a", True)):
        field = tag + varint(4 * count + inner * len(head))
        head = field + head if inner else head + field
    path = tmp_path / "m.onnx"
    path.write_bytes(product().SerializeToString() + head)
    os.truncate(path, path.stat().st_size + 4 * count)
    tracemalloc.start()
    try:
        source = read(path)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
    assert source.weights["big"].shape == (count,)
    np.testing.assert_array_equal(source.weights["w"].read(), WEIGHT)


def test_packed_and_sparse_tensors_are_unpacked():
    nibbles = (np.arange(4001) % 16 - 8).astype(helper.tensor_dtype_to_np_dtype(TensorProto.INT4))
    model = product()
    model.graph.initializer.append(numpy_helper.from_array(nibbles, "packed"))
    values = numpy_helper.from_array(np.float32([5, 7]), "sparse")
    places = numpy_helper.from_array(np.int64([[0, 1], [1, 0]]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 2]))
    weights = read(model.SerializeToString()).weights
    np.testing.assert_array_equal(weights["packed"].read(), nibbles)
    np.testing.assert_array_equal(weights["sparse"].read(), [[0, 5], [7, 0]])
