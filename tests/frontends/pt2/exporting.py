"""Exports Python functions, and compares what nativert makes of them with torch."""

import io
import warnings

import ml_dtypes
import numpy as np
import pytest

torch = pytest.importorskip("torch")

TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float64": 1e-9}


def as_module(function):
    class Function(torch.nn.Module):
        def forward(self, *args):
            return function(*args)

    return Function()


def export(module, *args, kwargs=None, dynamic=None, decompose=False, **options):
    """``dynamic`` lists the axes that may vary, for each tensor among the arguments."""
    module = module if isinstance(module, torch.nn.Module) else as_module(module)
    if dynamic is not None:
        shapes = options["dynamic_shapes"] = torch.export.ShapesCollection()
        leaves = torch.utils._pytree.tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        for tensor, axes in zip(tensors, dynamic, strict=True):
            shapes[tensor] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.export.export(module, args, kwargs, **options)
        stream = io.BytesIO()
        torch.export.save(program.run_decompositions() if decompose else program, stream)
    return stream.getvalue()


def to_numpy(tree):
    def convert(tensor):
        if tensor.dtype == torch.bfloat16:
            return tensor.detach().float().numpy().astype(ml_dtypes.bfloat16)
        return tensor.detach().resolve_conj().numpy().copy()

    return torch.utils._pytree.tree_map_only(torch.Tensor, convert, tree)


def assert_matches(actual, expected, tolerance=None):
    """Trees of the same shape, whose arrays agree in type and value."""
    expected = to_numpy(expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        actual, expected = list(actual.values()), list(expected.values())
    if isinstance(expected, list | tuple):
        for a, b in zip(actual, expected, strict=True):
            assert_matches(a, b, tolerance)
    elif not isinstance(expected, np.ndarray):
        assert actual == expected
    elif expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        tolerance = tolerance or TOLERANCES.get(expected.dtype.name, 2e-5)
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), tolerance, tolerance)
