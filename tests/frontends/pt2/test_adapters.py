"""Every adapter against torch, over shapes, dtypes and edge values."""

import linecache
from contextlib import suppress
from functools import cache

import numpy as np
import pytest

from nativert import InputError, load
from nativert.frontends.pt2 import read
from nativert.frontends.pt2.aten.registry import COMPLEX, REAL
from nativert.frontends.pt2.calls import bind
from nativert.frontends.pt2.schema import Graph, Name, Node, parse_tensor
from tests.frontends.pt2 import array_cases, layer_cases
from tests.frontends.pt2.archives import meta
from tests.frontends.pt2.exporting import as_module, assert_matches, export, to_numpy, torch
from tests.frontends.pt2.groups import Group

pytestmark = pytest.mark.torch
leaves = torch.utils._pytree.tree_leaves

GROUPS = {
    name.lower(): group
    for module in (array_cases, layer_cases)
    for name, group in vars(module).items()
    if isinstance(group, Group)
}
PLAIN = [(name, dtype, False) for name, group in GROUPS.items() for dtype in group.dtypes]
DECOMPOSED = [(name, group.dtypes[0], True) for name, group in GROUPS.items()]


def arguments(name, dtype, n=3):
    torch.manual_seed(n)
    return GROUPS[name].inputs(n, getattr(torch, dtype))


@cache
def exported(name, dtype, decompose):
    """The cases that torch can run in this dtype, their archive, and the sizes to try."""
    group, cases = GROUPS[name], []
    is_first = dtype == group.dtypes[0]
    for case in group.cases:
        with suppress(*() if is_first else (RuntimeError, TypeError)):
            case(*arguments(name, dtype))
            cases.append(case)
    dynamic = group.dynamic if is_first and not decompose else None
    archive = export(
        lambda *args: [leaves(case(*args)) for case in cases],
        *arguments(name, dtype),
        dynamic=dynamic,
        decompose=decompose,
    )
    return cases, archive, (5, 1) if dynamic else (3,)


def source_of(case):
    code = case.__code__
    line = linecache.getline(code.co_filename, code.co_firstlineno).strip()
    return line if case.__name__ == "<lambda>" else case.__name__


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "dtype", "decompose"), PLAIN + DECOMPOSED)
def test_results_match_torch(name, dtype, decompose):
    cases, archive, lengths = exported(name, dtype, decompose)
    model, failures = load(archive), []
    for n in lengths:
        args = arguments(name, dtype, n)
        for case, actual in zip(cases, model(*to_numpy(args)), strict=True):
            try:
                assert_matches(actual, leaves(case(*args)))
            except AssertionError as error:
                failures.append(f"{source_of(case)} with n={n}: {error}")
    assert not failures, "\n".join(failures)


def samples(x):
    """Each has 4,000 elements."""
    ones = torch.ones_like(x)
    return [
        torch.rand(4000),
        torch.rand_like(x),
        x.clone().uniform_(-1, 3),
        torch.randn(4000),
        x.clone().normal_(2, 3),
        torch.normal(x, 0.5),
        torch.randint(5, [4000]),
        torch.randint(-3, 4, [4000]),
        torch.randint_like(x, 2, 9),
        torch.randperm(4000),
        torch.bernoulli(x),
        x.clone().bernoulli_(0.8),
        x.clone().exponential_(2),
        torch.multinomial(torch.tensor([0.1, 0, 0.6, 0.3]), 4000, True),
        torch.multinomial(torch.tensor([0.1, 0.6, 0.3]).expand(4000, 3), 2)[:, 1],
        torch.dropout(ones, 0.25, True),
        torch.feature_dropout(ones.view(40, 100, 1), 0.25, True),
        torch.nn.functional.scaled_dot_product_attention(*[ones.view(-1, 4, 1)] * 3, dropout_p=0.5),
    ]


@cache
def exported_samples():
    return export(samples, torch.full([4000], 0.3))


def test_random_tensors_have_torchs_distributions():
    torch.manual_seed(0)
    x = torch.full([4000], 0.3)
    drawn = load(exported_samples(), seed=0)(x.numpy())
    for index, (ours, theirs) in enumerate(zip(drawn, to_numpy(samples(x)), strict=True)):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        # The Kolmogorov-Smirnov distance, which exceeds this once in a million.
        points = np.concatenate([ours, theirs], None)
        a, b = (np.searchsorted(np.sort(y, None), points, "right") for y in (ours, theirs))
        assert np.abs(a - b).max() / 4000 < 0.06, index


@cache
def program_with_queries():
    """Export folds these operators away when it can, so they are put into its graph by hand."""
    aten, shapes = torch.ops.aten, {"args": ({0: torch.export.Dim.DYNAMIC},)}
    module = as_module(lambda x: (x.t().contiguous()[1:], x.shape[0], x.shape[0] + 1))
    program = torch.export.export(module, (torch.ones(5, 3),), dynamic_shapes=shapes)
    view, rows, more = program.graph.output_node().args[0]
    rows.target, rows.args = aten.sym_stride.int, (view, 0)
    more.target, more.args = aten.sym_storage_offset.default, (view,)
    view.append(rows)
    with program.graph.inserting_before(program.graph.output_node()):
        size = program.graph.call_function(aten.sym_size.int, (view, 1))
        size.meta["val"] = rows.meta["val"]
        for check in (aten.sym_constrain_range, aten.sym_constrain_range_for_size):
            program.graph.call_function(check.default, (size,), {"max": 8}).meta["val"] = None
    return program


def test_strides_offsets_and_ranges_are_torchs():
    model, x = load(program_with_queries()), torch.randn(7, 3)
    view = x.t().contiguous()[1:]
    assert_matches(model(x.numpy()), (view, view.stride(0), view.storage_offset()))
    with pytest.raises(InputError, match="and 8"):
        model(np.ones((9, 3), "float32"))


@pytest.mark.filterwarnings("ignore")
def test_the_cases_reach_every_adapter():
    archives = [exported(*key)[1] for key in PLAIN + DECOMPOSED] + [exported_samples()]
    sources = [*map(read, archives), load(program_with_queries(), cache=False).source]
    plans = [plan for source in sources for plan in source.function.plans.values()]
    reached = {b.adapter.function for plan in plans for _, b in plan.steps if b is not None}
    adapters = [*REAL.items(), *COMPLEX.items()]
    missed = [name for name, adapter in adapters if adapter.function not in reached]
    assert missed == ["transformers::grouped_mm_fallback"]  # which test_architectures reaches


def overloads(name):
    name, _, overload = name.partition(".")
    packet = getattr(torch.ops.aten, name, None) or getattr(torch.ops.aten, f"{name}_")
    return [getattr(packet, each) for each in ([overload] if overload else packet.overloads())]


def fits(operator):
    """Whether an adapter takes every argument of the operator's schema."""
    names = [argument.name for argument in operator._schema.arguments]
    node = Node("", str(operator), tuple((name, Name("x")) for name in names), (Name("x"),))
    return bind(node, Graph((), (), (), {"x": parse_tensor(meta([]))}, {})) is not None


def test_every_registered_name_fits_an_operator_of_torch():
    assert [name for name in REAL if "::" not in name and not any(map(fits, overloads(name)))] == []


def test_the_core_set_is_covered_but_for_gradients():
    names = {name.partition("::")[2] for name in torch._C._dispatch_get_all_op_names()}
    names = {name.partition(".")[0] for name in names}
    operators = [op for name in names if hasattr(torch.ops.aten, name) for op in overloads(name)]
    core = [op for op in operators if torch.Tag.core in op.tags and "backward" not in str(op)]
    missing = [str(op) for op in core if not fits(op) and str(op).split(".")[1] not in COMPLEX]
    assert len(core) > 150 and missing == []
