"""Resizing follows torch, and scaled lengths stay symbolic."""

import numpy as np
import pytest

from nativert import ops
from nativert.ir import sizes
from nativert.ir.oracle import evaluate
from nativert.ops.resizing import resize, scaled_length
from tests.native import normal, traced


@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize(
    "scale", [2, 0.5, 0.7, 0.6, 1 / 3, 1.3, 2.3, 0.58, 1 / 49, 13 / 11, 2**0.5]
)
def test_scaled_lengths_agree_with_floats_wherever_their_guards_hold(scale, real):
    def scaled(x):
        return ops.iota(scaled_length(x.shape[0], float(real(scale)), np.dtype(real)))

    graphs = []
    for length in range(1, 1000):

        def value(size, length=length):
            return sizes.evaluate(size, lambda _: length)

        graph = next((g for g in graphs if all(map(value, g.guards))), None)
        if graph is None:
            graphs.append(graph := traced(scaled, [np.empty(length)], ["n"]))
        assert value(graph.body.results[0].shape[0]) == int(real(length) * real(scale)), length
    assert len(graphs) <= (1 if scale in (2, 0.5) else 20)


@pytest.mark.torch
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("antialias", [False, True])
def test_interpolation_matches_torch(mode, align_corners, antialias):
    import torch

    x, options = normal(1, 2, 5, 20), {"align_corners": align_corners, "antialias": antialias}
    graph = traced(lambda x: resize(x, [23, 4], mode, **options), [x], ["n.hw"])
    expected = torch.nn.functional.interpolate(
        torch.tensor(x), [23, 4], None, f"bi{mode}", **options
    )
    np.testing.assert_allclose(evaluate(graph, [x])[0], expected.numpy(), atol=1e-5)


@pytest.mark.torch
@pytest.mark.parametrize("scale", [1.05, 2.05])
@pytest.mark.parametrize("lengths", [(14,), (9, 14), (9, 130), (4, 9, 14)], ids=str)
def test_a_scale_that_barely_changes_a_length_matches_torch(lengths, scale):
    import torch

    x, rank = normal(1, 2, *lengths), len(lengths)
    ways = [("nearest", False), ("nearest-exact", False), ("linear", False)]
    ways += [("cubic", False), ("cubic", True), ("linear", True)] if rank == 2 else []
    for mode, antialias in ways:

        def resized(x, mode=mode, antialias=antialias):
            counts = [scaled_length(n, scale) for n in x.shape[2:]]
            return resize(x, counts, mode, scales=[scale] * rank, antialias=antialias)

        name = mode if "nearest" in mode else ("", "bi", "tri")[rank - 1] + mode
        expected = torch.nn.functional.interpolate(
            torch.tensor(x), None, scale, name, antialias=antialias
        )
        (actual,) = evaluate(traced(resized, [x], ["n." + "dhw"[:rank]]), [x])
        np.testing.assert_allclose(actual, expected.numpy(), atol=1e-4, err_msg=name)
