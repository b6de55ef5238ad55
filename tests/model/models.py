"""Small models for the tests of `Model`, with their answers in NumPy."""

import threading

import numpy as np
import onnx

import nativert
from nativert.frontends.source import Source, TensorInfo

FLOAT = np.dtype("float32")


def from_text(text, opset=20, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>\n{text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return model.SerializeToString()


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


WIDTH = 64
FIRST, SECOND = normal(WIDTH, 256) / 8, normal(256, WIDTH) / 16
MLP = from_text(
    """mlp (float[batch, 64] x) => (float[batch, 64] y) {
        [up] product = MatMul(x, first)
        [relu] hidden = Relu(product)
        [down] y = MatMul(hidden, second)
    }""",
    first=FIRST,
    second=SECOND,
)

TABLE = normal(40, 32)
LOOKUP = from_text(
    """lookup (int64[batch] ids, float[batch, 32] x)
        => (float[batch, 32] sum, float[batch, 32] rows) {
        [look] rows = Gather(table, ids)
        sum = Add(rows, x)
    }""",
    table=TABLE,
)


def mlp(x, first=FIRST, second=SECOND):
    # Not BLAS, whose spinning threads make a busy machine very slow.
    return np.einsum("bi,io", np.maximum(np.einsum("bi,io", x, first), 0), second)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def source(function, outputs=("y",), *, mutated=(), state=None, **inputs):
    """A Source from a function of `ops`. Each input is a shape, or a TensorInfo."""

    def build(feeds, names):
        results = function(**feeds)
        results = results if isinstance(results, dict) else {"y": results}
        return [results[name] for name in names]

    return Source(
        tuple(
            i if isinstance(i, TensorInfo) else TensorInfo(n, FLOAT, i) for n, i in inputs.items()
        ),
        tuple(TensorInfo(name, FLOAT, None) for name in outputs),
        build,
        mutated=frozenset(mutated),
        state=state or {},
    )


def doubling(**options):
    return nativert.load(source(lambda x: x + x, x=None), **options)


def settle(model, feeds):
    """Brings these feeds to the native entry, without waiting for the planner's thread."""
    model.reserve(feeds)
    for _ in range(3):
        model.run(feeds)


class Gate:
    """An observer that holds runs at their first step while it is shut."""

    def __init__(self):
        self.opened, self.arrivals = threading.Event(), []
        self.opened.set()

    def shut(self):
        self.opened.clear()
        self.arrivals.clear()

    def __call__(self, event):
        if (event.phase, event.index) == ("before", 0):
            self.arrivals.append({name: np.shape(x) for name, x in event.tensors.items()})
            assert self.opened.wait(20)
