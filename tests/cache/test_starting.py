"""A warm start gives what a cold one does, and only for the very same model."""

import json
import os
import platform
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

import nativert
from nativert.cache import identity
from nativert.frontends.files import File
from nativert.model import formats, stored
from tests.cache.models import X, overwrite, python, save, start, weight
from tests.frontends.pt2 import archives
from tests.model.models import LOOKUP, MLP, TABLE, assert_close, from_text, mlp, normal

RUN = """
import json, sys, numpy as np, nativert
model = nativert.load(sys.argv[1])
y = model(np.ones((2, 512), np.float32))
modules = list(sys.modules)
print(json.dumps([model.statistics().compiles, y[1].tolist(), modules]))
"""


@pytest.fixture
def forbid_reading(monkeypatch):
    def refuse(*_, **__):
        raise AssertionError("a warm start read the model")

    return lambda: monkeypatch.setattr(formats, "read", refuse)


def test_a_warm_process_imports_no_front_end_or_compiler(path):
    start(path)
    compiles, y, modules = json.loads(python(RUN, path).communicate()[0])
    assert compiles == 0
    assert_close(y, np.maximum(weight().sum(0), 0))
    heavy = {"onnx", "ml_dtypes", "rich", "nativert.compiler", "nativert.ops"}
    heavy |= {"nativert.frontends.onnx", "nativert.frontends.pt2"}
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        heavy.add("llvmlite")
    assert not heavy.intersection(modules)


def test_processes_that_start_together_compile_once(path, cache_folder):
    children = [python(RUN, path) for _ in range(2)]
    results = [json.loads(child.communicate()[0]) for child in children]
    assert sorted(compiles for compiles, _, _ in results) == [0, 1]
    assert results[0][1] == results[1][1]
    suffixes = [file.suffix for file in cache_folder.iterdir()]
    assert [suffixes.count(s) for s in (".program", ".weights", ".part", ".lock")] == [1, 1, 0, 0]


def test_the_key_is_the_content_and_not_the_path(path, tmp_path):
    assert start(path) == 1
    (moved := tmp_path / "elsewhere").mkdir()
    for file in path, path.with_suffix(".data"):
        shutil.copy(file, moved)
    assert start(moved / path.name) == 0
    whole = save(tmp_path / "whole.onnx", weight(), external=False)
    assert [start(whole), start(whole.read_bytes())] == [1, 0]


def test_an_unchanged_file_is_not_read_again(path, monkeypatch):
    start(path)
    lengths, read = [], File.read
    monkeypatch.setattr(File, "read", lambda *a: lengths.append(a[2]) or read(*a))
    assert start(path) == 0
    assert sum(lengths) == path.stat().st_size


def test_a_data_file_that_is_rewritten_with_its_old_time_misses(path):
    data = path.with_suffix(".data")
    before = data.stat()
    for seed in range(3):
        overwrite(data, 0, weight(seed).tobytes())
        os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert start(path, weight(seed)) == 1


def test_a_file_is_not_remembered_while_its_clock_could_hide_a_write(path, monkeypatch):
    second = path.stat().st_ctime_ns // 10**9 * 10**9
    coarse = staticmethod(lambda s: identity.Stamp(0, s.st_ino, s.st_size, second, second))
    start(path)
    monkeypatch.setattr(identity, "is_current", lambda: True)
    monkeypatch.setattr(identity.Stamp, "of", coarse)
    monkeypatch.setattr(identity.time, "time_ns", lambda: second + 10**9)
    start(path)
    overwrite(path.with_suffix(".data"), 0, weight(1).tobytes())
    assert start(path, weight(1)) == 1


def test_a_file_that_changes_between_load_and_compile_leaves_no_entry(path):
    data = path.with_suffix(".data")
    before = data.stat()
    with nativert.load(path) as model:
        overwrite(data, 0, weight(1).tobytes())
        os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
        model(X)
    overwrite(data, 0, weight().tobytes())
    assert start(path) == 1


def test_a_changed_model_misses(path):
    start(path)
    assert_close(nativert.load(save(path, weight(), tail="Neg"))(X), -(X @ weight()))


def test_a_warm_load_still_checks_the_data_file(path, tmp_path_factory):
    start(path)
    data, outside = path.with_suffix(".data"), tmp_path_factory.mktemp("outside") / "net.data"
    data.rename(outside)
    with pytest.raises(nativert.ModelError, match="copy it along"):
        nativert.load(path)
    data.symlink_to(outside)
    with pytest.raises(nativert.ModelError, match="outside its folder"):
        nativert.load(path)


def test_only_options_that_change_the_program_miss(path):
    assert [start(path), start(path, threads=1, debug=True), start(path, fuse=False)] == [1, 0, 1]


def test_another_cpu_misses(path, monkeypatch):
    start(path)
    with monkeypatch.context() as patch:
        patch.setenv("NATIVERT_CPU", "x86-64" if platform.machine() == "x86_64" else "generic")
        assert start(path) == 1
    monkeypatch.setattr(identity, "_version", None)
    monkeypatch.setattr(identity, "_cpu", lambda: "another machine's")
    assert start(path) == 1


def test_a_change_to_the_source_misses(path, tmp_path, monkeypatch):
    (source := tmp_path / "edited" / "__init__.py").parent.mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(identity, "PACKAGES", ("edited",))

    def restart(text):
        source.write_text(text)
        monkeypatch.setattr(identity, "_imported", identity._sources())
        monkeypatch.setattr(identity, "_version", None)
        return start(path)

    assert [restart("a = 1"), restart("a = 2"), restart("a = 1")] == [1, 1, 0]
    source.write_text("a = 3")  # under a running process, which must now store nothing
    assert [start(path, fuse=False), start(path, fuse=False)] == [1, 1]


def test_each_program_is_found_by_its_outputs_and_guards(forbid_reading):
    summed = from_text("""sum (float[a, b] x, int64[1] axes) => (float[c] y) {
        y = ReduceSum <keepdims = 0> (x, axes) }""")

    def use(x):
        lookup, total = nativert.load(LOOKUP), nativert.load(summed)
        feeds = {"ids": np.arange(len(x)), "x": x}
        assert_close(lookup.run(feeds)["sum"], TABLE[: len(x)] + x)
        assert list(lookup.run(feeds, ["rows"])) == ["rows"]
        for axis in 0, 1:
            assert_close(total(x, [axis]), x.sum(axis))
        return lookup

    use(normal(3, 32))
    forbid_reading()
    with pytest.raises(nativert.ExecutionError, match="look"):
        use(normal(7, 32))([40, 0], normal(2, 32))


def test_a_pt2_starts_warm_with_its_convention_and_state(forbid_reading):
    builder = archives.Builder()
    builder.store("total", np.arange(4, dtype=np.float32), "buffer")
    builder.input("x", [4])
    builder.call("added", "x", "aten.add_.Tensor", self="total", other="x")
    builder.call("y", "x", "aten.mul.Tensor", self="added", other="x")
    listed = archives.container("builtins.list", [archives.LEAF])
    content = builder.archive("y", returned=archives.container("builtins.dict", [listed], ["ys"]))
    x = normal(4)
    for _ in range(2):
        model = nativert.load(content)
        for calls in 1, 2:
            result = model(x=x)
            assert type(result["ys"]) is list
            assert_close(result["ys"][0], (np.arange(4) + calls * x) * x)
        assert model.metadata["torch_version"] == "2.13.0"
        forbid_reading()


def test_a_batching_model_starts_warm(path, forbid_reading):
    start(path, max_batch=4)
    forbid_reading()
    assert start(path, max_batch=4) == 0


def test_a_program_with_a_host_step_is_compiled_each_time():
    text = "f (string[n] x) => (string[n] y) { y = StringConcat(x, x) }"
    for _ in range(2):
        model = nativert.load(from_text(text))
        assert model(np.array(["a", "bc"], object)).tolist() == ["aa", "bcbc"]
        assert model.statistics().compiles == 1


def test_a_warm_model_can_compile_more_after_its_file_is_deleted(path):
    start(path)
    model = nativert.load(path)
    path.unlink()
    path.with_suffix(".data").unlink()
    assert_close(model.run({"x": X}, ["p"])["p"], X @ weight())


def test_a_warm_model_keeps_its_answers_when_its_file_is_overwritten(path):
    start(path)
    model = nativert.load(path)
    overwrite(path.with_suffix(".data"), 0, weight(1).tobytes())
    assert_close(model(X), np.maximum(X @ weight(), 0))
    with pytest.raises(nativert.ModelError, match="has changed"):
        model.run({"x": X}, ["p"])


def test_a_warm_model_can_be_inlined():
    x = normal(2, 64)
    nativert.load(MLP)(x)
    model = nativert.load(MLP)
    assert_close(nativert.jit(lambda x: model(x) + 1)(x), mlp(x) + 1)


def test_updated_weights_reach_a_warm_model_and_never_the_cache(path, cache_folder):
    start(path)
    before, model = set(cache_folder.iterdir()), nativert.load(path)
    model(X)
    for seed in 1, 2:
        model.update_weights({"w": weight(seed)})
        assert_close(model(X), np.maximum(X @ weight(seed), 0))
    assert model.statistics().compiles == 0
    assert_close(model.run({"x": X}, ["p"])["p"], X @ weight(2))
    assert set(cache_folder.iterdir()) == before
    assert start(path) == 0


def test_a_program_that_does_not_come_out_the_same_is_dropped_by_an_update(path, monkeypatch):
    start(path)
    model, compile_traced = nativert.load(path), stored.compile_traced
    for _ in range(3):
        model(X)
    unfused = lambda t, options, r: compile_traced(t, replace(options, fuse=False), r)  # noqa: E731
    monkeypatch.setattr(stored, "compile_traced", unfused)
    model.update_weights({"w": weight(1)})
    assert_close(model(X), np.maximum(X @ weight(1), 0))
    assert model.statistics().compiles == 1
