"""An exported torch module keeps its own convention, its limits and its buffers."""

import numpy as np
import pytest

import nativert
from tests.model.models import assert_close, normal, settle

pytestmark = pytest.mark.torch


def exported(module, *args, most=8):
    import torch

    batch = {0: torch.export.Dim("batch", max=most)}
    examples = tuple(map(torch.from_numpy, args))
    return torch.export.export(module, examples, dynamic_shapes=[batch] * len(args))


def test_a_steady_call_gives_the_modules_own_tree_natively():
    import torch

    class Pair(torch.nn.Module):
        def forward(self, a, b):
            return {"sum": a + b, "rest": [a * b, None]}

    a, b = normal(3, 4), normal(3, 4, seed=1)
    model = nativert.load(exported(Pair(), a, b), debug=False)
    settle(model, {"a": a, "b": b})
    before = model.statistics().native_runs
    for result in model(a, b), model(b=b, a=a), model(a, b=b):
        assert_close((result["sum"], result["rest"][0]), (a + b, a * b))
        assert result["rest"][1] is None
    assert model.statistics().native_runs == before + 3
    with pytest.raises(nativert.InputError, match=r"\[9, 4\].* 8"):
        model(normal(9, 4), normal(9, 4))


def test_buffers_and_mutated_inputs_behave_as_in_torch():
    import torch

    class Running(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4))

        def forward(self, x):
            self.total.add_(x.mul_(2).sum(0))
            return x + self.total

    model, module = nativert.load(exported(Running(), normal(3, 4))), Running()
    for rows in 3, 1, 5:
        ours, theirs = (torch.from_numpy(normal(rows, 4)) for _ in range(2))
        assert_close(model(ours), module(theirs))
        np.testing.assert_array_equal(ours, theirs)
