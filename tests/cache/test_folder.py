"""Whatever happens to the cache's files, the worst result is a compilation."""

import errno
import os
import shutil
import signal

import numpy as np
import pytest

import nativert
from nativert.cache import folder as folders
from nativert.cache import packs
from nativert.cache.folder import Folder, key
from tests.cache.models import X, overwrite, python, save, start, weight
from tests.model.models import assert_close


def cut(file):
    file.chmod(0o600)
    os.truncate(file, file.stat().st_size // 2)


def empty(file):
    file.chmod(0o600)
    os.truncate(file, 0)


def flip(file):
    middle = file.stat().st_size // 2 | 3  # in a weight, the exponent
    overwrite(file, middle, bytes([file.read_bytes()[middle] ^ 0x40]))


@pytest.mark.parametrize(
    "suffix", [".program", ".weights", ".model", ".files", ".digest", ".driver"]
)
def test_a_damaged_file_is_made_again(path, cache_folder, suffix):
    start(path)
    for damage in cut, empty, flip, os.unlink:
        files = list(cache_folder.glob(f"*{suffix}"))
        assert files
        for file in files:
            damage(file)
        assert start(path) == (suffix in (".program", ".weights"))
        assert start(path) == 0
        assert any(Folder.chosen().read(f.name) for f in files) or suffix == ".weights"


def test_a_copy_of_the_cache_works(path, cache_folder, tmp_path, monkeypatch):
    start(path)
    shutil.copytree(cache_folder, tmp_path / "copy", copy_function=shutil.copy)
    monkeypatch.setenv("NATIVERT_CACHE_DIR", str(tmp_path / "copy"))
    assert start(path) == 0
    monkeypatch.setattr(packs, "hash_of", None)  # it is checked only once
    assert start(path) == 0


def test_a_writer_that_is_killed_leaves_nothing_in_the_way(path, cache_folder, monkeypatch):
    script = """
import os, sys, numpy as np, nativert
os.fsync = lambda _: os.kill(os.getpid(), 9)
nativert.load(sys.argv[1])(np.ones((2, 512), np.float32))
"""
    with python(script, path) as child:
        assert child.wait() == -signal.SIGKILL
    assert {".part", ".lock"} <= {file.suffix for file in cache_folder.iterdir()}
    assert [start(path), start(path)] == [1, 0]
    monkeypatch.setattr(folders, "_ABANDONED", 0)
    Folder.chosen().evict()
    assert not {".part", ".lock"} & {file.suffix for file in cache_folder.iterdir()}


def test_the_folder_can_be_deleted_while_in_use(path, cache_folder):
    start(path)
    model = nativert.load(path)
    model(X)
    shutil.rmtree(cache_folder)
    assert_close(model(X), np.maximum(X @ weight(), 0))
    assert_close(model.run({"x": X}, ["p"])["p"], X @ weight())
    assert [start(path), start(path)] == [1, 0]


def test_a_folder_that_cannot_be_made_is_done_without(path, monkeypatch, caplog):
    monkeypatch.setenv("NATIVERT_CACHE_DIR", str(path / "cache"))
    assert [start(path), start(path)] == [1, 1]
    assert caplog.text.count("cannot keep compiled models") == 1


def test_a_full_disk_is_done_without(path, cache_folder, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(packs, "write_all", fail)
    assert [start(path), start(path)] == [1, 1]
    assert not {".part", ".weights", ".program"} & {file.suffix for file in cache_folder.iterdir()}


def test_a_read_only_folder_is_still_read(path, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    start(path)
    monkeypatch.setattr(Folder, "creating", fail)
    monkeypatch.setattr(os, "utime", fail)
    assert [start(path), start(path, fuse=False), start(path, fuse=False)] == [0, 1, 1]


def test_the_cache_is_private(path, tmp_path, monkeypatch):
    monkeypatch.setenv("NATIVERT_CACHE_DIR", str(cache := tmp_path / "new" / "cache"))
    start(path)
    assert not any(file.stat().st_mode & 0o077 for file in [cache, *cache.iterdir()])


@pytest.mark.parametrize("mode", [0o770, 0o1777])
def test_a_folder_that_others_can_write_is_refused(path, cache_folder, caplog, mode):
    start(path)
    cache_folder.chmod(mode)
    assert start(path) == 1
    assert "other users can write" in caplog.text


def test_a_file_that_others_can_write_is_not_trusted(path, cache_folder):
    start(path)
    next(cache_folder.glob("*.program")).chmod(0o666)
    assert [start(path), start(path)] == [1, 0]


def test_the_cache_can_be_switched_off(path, cache_folder, monkeypatch):
    start(path, cache=False)
    monkeypatch.setenv("NATIVERT_CACHE_MB", "0")
    start(path)
    assert not list(cache_folder.iterdir())
    monkeypatch.setenv("NATIVERT_CACHE_MB", "2GB")
    with pytest.raises(ValueError, match=r"NATIVERT_CACHE_MB .* got '2GB'"):
        nativert.load(path)


def test_the_model_used_longest_ago_is_evicted(tmp_path, cache_folder, monkeypatch):
    monkeypatch.setenv("NATIVERT_CACHE_MB", "3")
    (theirs := cache_folder / "notes.model").write_text("not the cache's")
    os.utime(theirs, (0, 0))
    paths = [save(tmp_path / f"{seed}.onnx", weight(seed)) for seed in range(3)]
    compiles = [start(paths[seed], weight(seed)) for seed in (0, 1, 0, 2, 0, 1)]
    assert compiles == [1, 1, 0, 1, 0, 1]
    assert sum(file.stat().st_size for file in cache_folder.iterdir()) <= 3 * 10**6
    assert theirs.exists()


def test_a_model_over_the_limit_does_not_empty_the_cache(path, cache_folder, monkeypatch):
    monkeypatch.setenv("NATIVERT_CACHE_MB", "1")
    Folder.chosen().write(name := f"{key('old')}.model", b"kept")
    assert [start(path), start(path)] == [1, 1]
    assert Folder.chosen().read(name) == b"kept"
