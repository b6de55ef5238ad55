"""The Ray Data example, on a Ray instance of its own."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec

import numpy as np
import pytest

from tests.model.models import assert_close, from_text, normal

pytestmark = [pytest.mark.ray, pytest.mark.skipif(not find_spec("ray"), reason="needs ray[data]")]

# Ray asks cloud metadata servers where it is even with usage statistics off, so it gets a network
# that has nothing but loopback. Its own process namespace makes sure that no worker outlives it.
ISOLATED = [
    *("unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", 'ip link set lo up && "$@"', "sh"),
]
SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, makes the node's address 127.0.0.1
}

# The example, with workers that report how they got their model.
DRIVER = """
import json, os, pathlib, sys, time
import numpy, psutil
from examples import ray_batch

reports = pathlib.Path(sys.argv[1])

class Reporting(ray_batch.Scorer):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self({"x": numpy.zeros((256, 64))})
        paths = [m.path for m in psutil.Process().memory_maps() if m.path.endswith(".weights")]
        report = self.model.statistics().compiles, [os.stat(path).st_ino for path in paths]
        (reports / f"{os.getpid()}.json").write_text(json.dumps(report))
        while len(list(reports.glob("*.json"))) < 2:  # or one worker might do all the work
            time.sleep(0.05)

ray_batch.Scorer = Reporting
ray_batch.main(sys.argv[2:])
"""


def test_workers_compile_once_share_weights_and_score_every_row(tmp_path, request):
    import pyarrow as pa
    from pyarrow import parquet

    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs unshare, ip and the right to make namespaces")
    first, second, x = normal(64, 4096) / 8, normal(4096, 8) / 64, normal(1000, 64)
    graph = """mlp (float[batch, 64] x) => (float[batch, 8] y) {
        product = MatMul(x, first)
        hidden = Relu(product)
        y = MatMul(hidden, second)
    }"""
    model, source, scored = (tmp_path / name for name in ("mlp.onnx", "rows.parquet", "scored"))
    model.write_bytes(from_text(graph, first=first, second=second))
    parquet.write_table(pa.table({"id": range(len(x)), "x": list(x)}), source)

    command = [*ISOLATED, sys.executable, "-c", DRIVER, tmp_path, model, source, scored]
    with tempfile.TemporaryDirectory() as sockets:  # tmp_path is too long for a socket's name
        settings = os.environ | SETTINGS | {"RAY_TMPDIR": sockets}
        subprocess.run(command, cwd=request.config.rootpath, env=settings, check=True, timeout=600)

    import ray.data  # noqa: F401 (it registers the type of tensor columns)

    table = parquet.read_table(scored).sort_by("id")
    assert table["id"].to_pylist() == list(range(len(x)))
    assert_close(table["y"].to_pylist(), np.maximum(x @ first, 0) @ second)
    reports = [json.loads(path.read_text()) for path in tmp_path.glob("*.json")]
    compiles, weights = zip(*reports, strict=True)
    assert sorted(compiles) == [0, 1]
    assert weights[0] == weights[1] != []
