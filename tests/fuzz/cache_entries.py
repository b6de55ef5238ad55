"""A model must give the same answer whatever has become of the files in its cache."""

import os
import shutil
import tempfile
from functools import cache
from pathlib import Path
from random import Random

import numpy as np

import nativert
from tests.fuzz.damage import damaged_bytes
from tests.model.models import from_text, normal

TEXT = "g (float[n, 600] x) => (float[n, m] y) { product = MatMul(x, w) y = Relu(product) }"


def _run(path, folder):
    os.environ["NATIVERT_CACHE_DIR"] = str(folder)
    with nativert.load(path) as model:
        return model(normal(3, 600)), model.statistics().compiles


@cache
def _sound(columns):
    """A model's file, a cache that has it, and its answer. Large weights get their own file."""
    root = Path(tempfile.mkdtemp())
    (root / "model.onnx").write_bytes(from_text(TEXT, w=normal(600, columns)))
    return root / "model.onnx", root / "cache", _run(root / "model.onnx", root / "cache")[0]


def attempt(seed):
    rng = Random(seed)
    path, sound, expected = _sound(rng.choice([4, 1200]))
    with tempfile.TemporaryDirectory() as root:
        folder = shutil.copytree(sound, Path(root, "cache"))
        files = sorted(x for x in folder.rglob("*") if x.is_file() and x.stat().st_size)
        for file in rng.choices(files, k=rng.randint(1, 2)):
            content, other = file.read_bytes(), rng.choice(files).read_bytes()
            tail = content[:-200] + damaged_bytes(rng, content[-200:])
            file.write_bytes(rng.choice([damaged_bytes(rng, content)] * 3 + [tail, other, b""]))
        actual, compiles = _run(path, folder)
    np.testing.assert_array_equal(actual, expected, strict=True)
    return "compiled again" if compiles else "from the cache"
