"""A small ranking network as an ONNX file's bytes, so that the examples need no download.

It takes ``features`` of shape [batch, 64] and gives ``scores`` of shape [batch].
Run this file to save it: ``python examples/ranker.py ranker.onnx``.
"""

import sys
from pathlib import Path

import numpy as np
import onnx

FEATURES, WIDTH = 64, 256

GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
ranker (float[batch, 64] features) => (float[batch] scores) {
    [embed] embedded = MatMul(features, embedding)
    [normalise] normalised = LayerNormalization(embedded, gain)
    [expand] expanded = MatMul(normalised, up)
    [activate] activated = Gelu(expanded)
    [contract] contracted = MatMul(activated, down)
    [residual] hidden = Add(embedded, contracted)
    [project] logits = MatMul(hidden, head)
    [score] scores = Sigmoid(logits)
}
"""


def build(seed: int = 0) -> bytes:
    """The network, with random weights."""
    rng, model = np.random.default_rng(seed), onnx.parser.parse_model(GRAPH)
    shapes = {
        "embedding": (FEATURES, WIDTH),
        "up": (WIDTH, 4 * WIDTH),
        "down": (4 * WIDTH, WIDTH),
        "head": (WIDTH,),
    }
    weights = {name: rng.standard_normal(shape) / shape[0] ** 0.5 for name, shape in shapes.items()}
    for name, values in {**weights, "gain": np.ones(WIDTH)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype("float32"), name))
    return model.SerializeToString()


if __name__ == "__main__":
    Path(sys.argv[1] if len(sys.argv) > 1 else "ranker.onnx").write_bytes(build())
