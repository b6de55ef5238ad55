"""A model on disk that is big enough for a pack, and ways to start it afresh."""

import gc
import subprocess
import sys

import numpy as np
import onnx

import nativert
from tests.model.models import assert_close, from_text, normal

X = normal(3, 512)


def save(path, weight, *, tail="Relu", external=True):
    text = f"net (float[batch, 512] x) => (float[batch, n] y) {{ p = MatMul(x, w) y = {tail}(p) }}"
    model = onnx.load_from_string(from_text(text, w=weight))
    path.with_suffix(".data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=external, location=f"{path.stem}.data")
    return path


def weight(seed=0):
    return normal(512, 640, seed=seed) / 16


def start(path, w=None, **options):
    """Loads, runs and checks, with nothing left over from before. Gives the count of compiles."""
    gc.collect()
    with nativert.load(path, **options) as model:
        assert_close(model(X), np.maximum(X @ (weight() if w is None else w), 0))
        statistics = model.statistics()
    assert statistics.compiles + statistics.cache_hits == 1
    return statistics.compiles


def python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def overwrite(path, offset, content):
    path.chmod(0o600)
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)
