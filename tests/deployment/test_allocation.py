"""When the system refuses memory, one call fails and the model goes on."""

import errno
import itertools
import mmap
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import nativert
from tests.executor.programs import until
from tests.model.models import FIRST, MLP, SECOND, assert_close, from_text, mlp, normal, settle

SELECTING = from_text(
    """selecting (float[n, 64] x, bool[n] keep) => (float[m, 64] y) {
        kept = Compress<axis = 0>(x, keep)
        product = MatMul(kept, first)
        hidden = Relu(product)
        y = MatMul(hidden, second)
    }""",
    first=FIRST,
    second=SECOND,
)
X = normal(600, 64)


@contextmanager
def refusing(should_refuse):
    """Makes mappings and NumPy's allocators fail on any thread, and lists those that did."""
    refused = []

    def guarded(allocate, error):
        def call(*args, **kwargs):
            if should_refuse():
                refused.append(allocate.__name__)
                raise error()
            return allocate(*args, **kwargs)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mmap, "mmap", guarded(mmap.mmap, lambda: OSError(errno.ENOMEM, "no memory")))
        for name in "empty", "zeros":
            patch.setattr(np, name, guarded(getattr(np, name), MemoryError))
        yield refused


def check(model, kept, first=FIRST):
    keep = np.arange(len(X)) < kept
    assert_close(model(X, keep), mlp(X[keep], first))


def each_refusal(prepare, action):
    """Refuses an action's first allocation, then its second, and so on. Gives a model for each."""
    kinds = set()
    for place in itertools.count():
        with prepare() as model:
            calls, has_failed = itertools.count(), False
            with refusing(lambda: next(calls) == place) as refused:  # noqa: B023
                try:
                    action(model)
                except (nativert.MemoryLimitError, MemoryError):
                    has_failed = True
            if not refused:
                assert "mmap" in kinds and not has_failed
                return
            kinds.update(refused)
            assert model.statistics().busy_frames == 0
            yield model, has_failed


def planned(**options):
    model = nativert.load(SELECTING, **options)
    until(lambda: check(model, 2) or model.statistics().state == "running")
    return model


@pytest.mark.parametrize("is_cached", [False, True])
def test_the_first_call_may_fail_at_its_weights_code_arena_or_output(is_cached):
    def prepare():
        return nativert.load(MLP, cache=is_cached)

    with prepare() as model:
        model(X)
    for model, _ in each_refusal(prepare, lambda model: model(X)):
        assert_close(model(X), mlp(X))


@pytest.mark.parametrize("debug", [False, True])
def test_a_run_may_fail_at_a_side_buffer_or_a_late_output(debug):
    keep = np.ones(len(X), bool)
    for model, _ in each_refusal(lambda: planned(debug=debug), lambda model: model(X, keep)):
        for kept in 2, 600, 2:
            check(model, kept)


def test_an_update_that_cannot_pack_its_weights_changes_nothing():
    factors, changes = itertools.count(2), {}

    def update(model):
        changes["first"] = FIRST / next(factors)  # new each time, or the store would have it
        model.update_weights(changes)

    for model, has_failed in each_refusal(lambda: planned(cache=False), update):
        check(model, 50, FIRST if has_failed else changes["first"])


def test_shrinking_a_shared_arena_is_no_reason_to_fail():
    workspace = nativert.Workspace()
    small, large = (nativert.load(MLP, workspace=workspace) for _ in range(2))
    settle(small, {"x": X[:40]})
    settle(large, {"x": X})
    with refusing(lambda: True) as refused:
        large.close()
    assert refused == ["mmap"] and workspace.nbytes == 0
    assert_close(small(X[:40]), mlp(X[:40]))


def test_a_neighbour_on_the_workspace_survives_a_refusal():
    workspace = nativert.Workspace()
    steady, greedy = (nativert.load(MLP, workspace=workspace) for _ in range(2))
    for model in steady, greedy:
        settle(model, {"x": X[:40]})
    calls = itertools.count()
    with refusing(lambda: next(calls) == 0), pytest.raises(nativert.MemoryLimitError):
        greedy(X)
    for model in steady, greedy:
        assert_close(model(X[:40]), mlp(X[:40]))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce RLIMIT_AS")
def test_a_real_limit_refuses_the_arena_and_the_native_entrys_output(request):
    script = '''
import resource, time, psutil, pytest, nativert
from tests.model.models import *
head = "g (float[n, 1] a, float[m] b) => (float[?, ?] y) {"
wide = nativert.load(from_text(head + "y = Add(a, b) }"))
deep = nativert.load(from_text(head + """
    table = Add(a, b)
    axis = Constant<value_int = 0>()
    sums = CumSum(table, axis)
    y = ReduceMax(sums) }"""))
a, b = np.ones((4000, 1), FLOAT), np.ones(4000, FLOAT)
settle(wide, {"a": a[:1000], "b": b})
settle(deep, {"a": a[:8], "b": b})
native_runs, before = wide.statistics().native_runs, resource.getrlimit(resource.RLIMIT_AS)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (30 << 20), before[1]))
with pytest.raises(nativert.MemoryLimitError):
    deep(a, b)
with pytest.raises(nativert.MemoryLimitError):
    [wide(a[:1000], b) for _ in range(40)]
assert wide.statistics().native_runs >= native_runs > 0
time.sleep(0.2)  # for any plan that the refused size might lead to
assert deep(a[:8], b) == 16 and (wide(a[:8], b) == 2).all()
resource.setrlimit(resource.RLIMIT_AS, before)
assert deep(a, b) == 8000 and (wide(a, b) == 2).all()
'''
    subprocess.run([sys.executable, "-c", script], cwd=request.config.rootpath, check=True)
