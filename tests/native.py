"""Compiles a function over `nativert.ops`, and holds its kernels against the oracle."""

import numpy as np

from nativert import ops
from nativert.compiler import compile_graph
from nativert.ir.oracle import evaluate
from nativert.ir.tracing import Argument, trace
from nativert_executor import Executor


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def weight(array):
    return ops.weight(ops.Weight("weight", array.shape, array.dtype, lambda: array))


def traced(function, arrays, axes=None):
    """``axes`` has a string for each array: a letter for each symbolic axis, a dot if fixed."""
    axes = axes or ["." * x.ndim for x in arrays]
    arguments = [
        Argument(f"x{i}", x, tuple(n if c == "." else c for c, n in zip(a, x.shape, strict=True)))
        for i, (x, a) in enumerate(zip(arrays, axes, strict=True))
    ]

    def named(*inputs):
        results = function(*inputs)
        results = results if isinstance(results, list | tuple) else [results]
        return {f"y{i}": y for i, y in enumerate(results)}

    return trace(named, arguments)


def assert_close(actual, expected, tolerance=2e-5):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if actual.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
    else:
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale)


def check(function, *arrays, axes=None, then=(), tolerance=2e-5, **options):
    """Runs on ``arrays`` and each set in ``then``, in debug mode and not. Gives the Program."""
    graph = traced(function, arrays, axes)
    program = compile_graph(graph, **options).program
    for debug in (True, False):
        executor = Executor(program, threads=2, debug=debug)
        for inputs in (arrays, *then):
            results = zip(executor.run(*inputs), evaluate(graph, inputs), strict=True)
            for actual, expected in results:
                assert_close(actual, np.asarray(expected), tolerance)
        executor.close()
    return program
