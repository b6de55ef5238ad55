"""Whole exported programs against torch: conventions, sizes, control flow and mutation."""

import copy
import dataclasses
from collections import namedtuple

import numpy as np
import pytest

from nativert import load
from nativert.frontends.pt2 import read
from nativert_executor.errors import ExecutionError, InputError, UnsupportedError
from tests.frontends.pt2.exporting import as_module, assert_matches, export, to_numpy, torch

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore")]
both_forms = pytest.mark.parametrize("decompose", [False, True], ids=["plain", "decomposed"])
nn, Dim = torch.nn, torch.export.Dim

Span = namedtuple("Span", ["start", "end"])
torch.utils._pytree._register_namedtuple(Span, serialized_type_name="tests.Span")


@dataclasses.dataclass
class Scores:
    total: torch.Tensor
    extra: torch.Tensor | None = None


torch.export.register_dataclass(Scores, serialized_type_name="tests.Scores")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def agree(module, archive, *calls):
    """Results, and what becomes of the arguments, over a series of calls."""
    model, module = load(archive), copy.deepcopy(module)
    for args in calls:
        ours = to_numpy(args)
        with torch.no_grad():
            assert_matches(model(*ours), module(*args))
        assert_matches(ours, args)
    return model


class Nested(nn.Module):
    def forward(self, pair, table, *, scale, span, mode="sum"):
        total = (pair[0] + pair[1][0] + table["Bias"]) * scale
        return {"scores": Scores(total), "spans": [Span(span.end, span.start), None, 3]}


def test_the_modules_own_convention_is_kept():
    a, b, c, d = torch.randn(4, 2, 3).clone().unbind()
    kwargs = {"span": Span(a + 1, b + 1), "scale": d, "mode": "sum"}
    archive = export(Nested(), (a, [b]), {"Bias": c}, kwargs=kwargs)
    model, (a, b, c, d), kwargs = load(archive), to_numpy((a, b, c, d)), to_numpy(kwargs)
    result = model(table={"Bias": c}, pair=[a, (b,)], scale=d, span=kwargs["span"])
    np.testing.assert_allclose(result["scores"]["total"], (a + b + c) * d, 1e-6)
    np.testing.assert_array_equal(result["spans"][0].start, b + 1)
    assert result["spans"][1:] == [None, 3]
    assert [x.name for x in model.outputs] == ["scores_total", "spans_0_start", "spans_0_end"]
    for args, changes, message in [
        (((a, [b]), {"Bias": c}), {"mode": "mean"}, "mode was fixed at 'sum'"),
        (((a, [b]), {"bias": c}), {}, r"table must be a dict with the keys \['Bias'\]"),
        (((a, [b, b]), {"Bias": c}), {}, r"pair\[1\] must be a tuple or list of 1"),
        (((a, [b]),), {}, r"table\['Bias'\] is missing"),
        (((a, [b]), {"Bias": c}), {"size": 1}, "takes the arguments"),
    ]:
        with pytest.raises(InputError, match=message):
            model(*args, **kwargs | changes)


def test_an_exported_program_is_taken_as_it_is_now():
    layer, x = nn.Linear(3, 2), torch.randn(4, 3)
    program, expected, before = torch.export.export(layer, (x,)), layer(x), layer.weight.clone()
    model = load(program)
    layer.weight.data.zero_()
    assert_matches(model(x.numpy()), expected)
    assert_matches(model.source.weights["weight"].read(), before)


def test_weights_have_their_names_in_the_state_dict():
    net = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)).eval()
    weights = read(export(net, torch.randn(2, 3))).weights
    assert_matches({name: weights[name].read() for name in net.state_dict()}, net.state_dict())


def test_symbolic_integers_go_in_and_come_out():
    module = as_module(lambda x, n: (x[:n] * n, x.shape[0] * 2 + n, x / x.shape[0] ** 0.5))
    shapes = {"args": ({0: Dim.DYNAMIC}, Dim.DYNAMIC)}
    archive = export(module, torch.randn(6), 3, dynamic_shapes=shapes)
    agree(module, archive, (torch.randn(9), 4), (torch.randn(5), 2))


def test_derived_sizes_are_solved_for_their_root():
    module, half = as_module(lambda x, y: x.view(-1, 2).sum(1) + y[1:]), Dim("half", max=6)
    shapes = {"args": ({0: 2 * half}, {0: half + 1})}
    archive = export(module, torch.randn(8), torch.randn(5), dynamic_shapes=shapes)
    model = agree(module, archive, (torch.randn(12), torch.randn(7)))
    for lengths in [(7, 4), (8, 4), (14, 8)]:
        with pytest.raises(InputError):
            model(*(np.ones(n, "float32") for n in lengths))


def test_a_branch_that_export_took_on_a_size_is_guarded():
    module = as_module(lambda x: x + 1 if x.shape[0] % 3 == 0 else x - 1)
    model = agree(module, export(module, torch.randn(6), dynamic=[[0]]), (torch.randn(9),))
    with pytest.raises(InputError, match="% 3"):
        model(np.ones(4, "float32"))


@both_forms
def test_sizes_scaled_by_floats(decompose):
    def function(x):
        halved = nn.functional.interpolate(x, scale_factor=0.5, recompute_scale_factor=True)
        return halved, x[..., : torch.sym_int(x.shape[2] * 0.3)]

    archive = export(function, torch.randn(1, 2, 20), dynamic=[[2]], decompose=decompose)
    agree(function, archive, *((torch.randn(1, 2, n),) for n in (10, 31)))


def test_a_check_on_data_fails_the_run():
    def function(n):
        count = n.item()
        torch._check(count >= 0)
        torch._check(count <= 5)
        torch._assert_async(n != 4, "four is unlucky")
        return torch.ones(count).cumsum(0)

    model = agree(
        function, export(function, torch.tensor(3)), (torch.tensor(0),), (torch.tensor(5),)
    )
    for n, message in [(6, "<= 5"), (-1, "negative"), (4, "unlucky")]:
        with pytest.raises(ExecutionError, match=message):
            model(np.array(n))


@both_forms
def test_cond_on_data_and_on_a_size(decompose):
    def function(x):
        picked = torch.cond(x.sum() > 0, lambda: (x[:1] + 1, x * 2), lambda: (x[1:].cos(), -x))
        return *picked, torch.cond(x.shape[0] > 4, torch.sin, torch.exp, (x,))

    archive = export(function, torch.randn(6, 2), dynamic=[[0]], decompose=decompose)
    agree(function, archive, (torch.rand(7, 2),), (-torch.rand(3, 2),))


def test_a_branch_may_write_to_its_operands():
    def function(x, flag):
        return torch.cond(flag, lambda y: y.add_(1) * 2, lambda y: y * 3, (x,))

    with torch.no_grad():
        archive = export(function, torch.randn(3), torch.tensor(True))
    agree(function, archive, *((torch.randn(3), torch.tensor(flag)) for flag in (True, False)))


@both_forms
def test_while_loop(decompose):
    def function(x, limit):
        def body(count, y):
            return count + 1, y * 2 + x * count

        return torch.while_loop(lambda count, y: y.sum() < limit, body, (torch.tensor(0), x + 1))

    archive = export(function, torch.rand(3), torch.tensor(50.0), decompose=decompose)
    agree(function, archive, *((torch.rand(3), torch.tensor(limit)) for limit in (500.0, -1.0)))


@pytest.mark.parametrize("writes_carried", [False, True])
def test_a_loop_may_write_to_its_operands(writes_carried):
    def function(x, passes):
        table, start = x.repeat(2, 1), x + 1
        row = table[1]

        def body(count, y):
            row.add_(y.add_(1) if writes_carried else y)
            return count + 1, y * 2

        state = torch.tensor(0), start
        return *torch.while_loop(lambda count, y: count < passes, body, state), table, start

    with torch.no_grad():
        archive = export(function, torch.randn(3), torch.tensor(2))
    agree(function, archive, *((torch.randn(3), torch.tensor(n)) for n in (0, 1, 4)))


@both_forms
def test_map_and_scan(decompose):
    def function(x, y):
        mapped = torch._higher_order_ops.map(lambda row, y: (row + y, row.sum()), x, y)
        scanned = torch._higher_order_ops.scan(
            lambda total, row: (total + row * y, total * 2), torch.ones(2), x, reverse=True
        )
        return mapped, scanned

    y = torch.randn(2)
    archive = export(function, torch.randn(4, 2), y, dynamic=[[0], []], decompose=decompose)
    model = agree(function, archive, *((torch.randn(n, 2), y) for n in (3, 7)))
    assert model.statistics().programs == 1


def test_operators_with_nothing_to_compute_give_aliases():
    def function(x):
        y = x * 2
        nn.functional.dropout(y, 0.5, training=False).add_(1)
        nn.functional.dropout1d(y, 0.0).mul_(3)
        nn.functional.alpha_dropout(y, 0.5).sub_(5)
        torch.einsum("i...j -> j...i", y)[0].add_(7)
        torch.einsum("b...a", y)[1, 2].neg_()
        torch.einsum("ijk->ji", y).zero_()  # a sum, so a new tensor
        return y

    agree(function, export(function, torch.randn(2, 3, 4)), (torch.randn(2, 3, 4),))


class Wrapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        y = x + 1
        with torch.no_grad():
            row = y[0]
            x.mul_(2)
        with torch.autocast("cpu", torch.bfloat16):
            low = self.layer(y)
        row.zero_()
        return low, y


def test_no_grad_and_autocast_blocks():
    module = Wrapped()
    agree(module, export(module, torch.randn(3, 4)), (torch.randn(3, 4),))


@both_forms
def test_writes_are_seen_by_exactly_the_aliases_that_torch_has(decompose):
    def function(x, untouched):
        y = x * 2
        before, turned = y.clone(), y.t()
        y[1:, ::2] += 1
        turned[0].fill_(7)
        y.diagonal().neg_()
        y.split(2, 1)[1].mul_(3)
        y.reshape(-1)[1] = 5  # a view
        turned.reshape(-1)[2] = 6  # a copy
        y.to(torch.float32)[0, 2] = 8  # itself
        y.to(torch.float64).zero_()
        turned.contiguous().zero_()
        y[y > 6.5] = -1.0
        y[:, torch.tensor([3, 1])] *= 2
        x[-1].copy_(y[0]).clamp_(min=0)
        return before, turned, untouched.clone().unsqueeze_(0).add_(1)

    archive = export(function, torch.randn(3, 4), torch.randn(2), decompose=decompose)
    assert read(archive).mutated == {"args_0"}
    agree(function, archive, (torch.randn(3, 4), torch.randn(2)))


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(4, 3))
        self.register_buffer("steps", torch.tensor([0]), persistent=False)
        self.norm = nn.BatchNorm1d(3)

    def forward(self, x):
        self.cache.index_copy_(0, self.steps, self.norm(x)[:1])
        self.steps += 1
        return self.cache.sum(0), self.norm.running_var + self.norm.running_mean


@both_forms
def test_mutated_buffers_are_state(decompose):
    module = Cached()
    archive = export(module, torch.randn(5, 3), decompose=decompose)
    agree(module, archive, *((torch.randn(5, 3),) for _ in range(3)))


class Shared(nn.Module):
    def __init__(self, other):
        super().__init__()
        self.register_buffer("whole", torch.zeros(3, 3))
        self.register_buffer("written", self.whole[:, 0])
        self.register_buffer("read", self.whole[other])

    def forward(self, x):
        return self.written.add_(x) + self.read


def test_state_may_share_a_storage_but_not_its_elements():
    module = Shared(np.s_[:, 1])
    agree(module, export(module, torch.randn(3)), (torch.randn(3),), (torch.randn(3),))
    with pytest.raises(UnsupportedError, match="'written', which shares memory with 'read'"):
        load(export(Shared(np.s_[1]), torch.randn(3)))
