"""The native entry runs exactly what Python has prepared, and declines all else."""

import gc
import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nativert_executor import ExecutionError, Executor, driver_code
from nativert_executor.native.records import LAUNCHES
from tests.executor.programs import SLOW, chain, chained, settle, values


@pytest.fixture
def executor():
    with Executor(chain(), debug=False) as executor:
        settle(executor, values(8))
        yield executor


def test_each_convention(executor):
    x = values(8)
    before = executor.statistics().native_runs
    assert_array_equal(executor.entry()(x)[0], chained(x))
    assert_array_equal(executor.entry(single=True)(x), chained(x))
    assert_array_equal(executor.entry(["in"], ["out"])({"in": x})["out"], chained(x))
    assert_array_equal(executor.entry()(pickle.loads(pickle.dumps(x)))[0], chained(x))
    assert executor.statistics().native_runs == before + 4


def test_whatever_differs_is_declined(executor):
    x, by_place, by_name = values(8), executor.entry(), executor.entry(["x"])
    others = [None, 1.0, x.tolist(), values(7), values((8, 1)), values(16)[::2], np.ma.array(x)]
    for other in [*others, x.astype(">f4"), x.view(np.int32)]:
        assert by_place(other) is None
        assert by_name({"x": other}) is None
    assert by_place() is None and by_place(x, x) is None
    assert [by_name(feeds) for feeds in (x, {}, {"y": x}, {"x": x, "y": x})] == [None] * 4


def test_a_brief_entry_declines_a_long_run():
    executor, x = Executor(chain(SLOW), debug=False), values(8)
    settle(executor, x)
    assert executor.entry()(x) is not None
    assert executor.entry(brief=True)(x) is None


def test_no_reference_is_gained_or_lost(executor):
    x, bad, entry = values(8), -values(8), executor.entry(["x"], ["y"])
    gc.collect()  # earlier tests' garbage holds the dtype too
    counts = [sys.getrefcount(x), sys.getrefcount(bad), sys.getrefcount(x.dtype)]
    for _ in range(600):
        output = weakref.ref(entry({"x": x})["y"])
        assert output() is None
        assert entry({"z": x}) is None
        with pytest.raises(ExecutionError):
            entry({"x": bad})
    assert counts == [sys.getrefcount(x), sys.getrefcount(bad), sys.getrefcount(x.dtype)]


def test_a_kept_output_is_not_overwritten(executor):
    (kept,) = executor.run(values(8))
    executor.run(values(8, seed=1))
    assert_array_equal(kept, chained(values(8)))


def test_more_shapes_than_the_entry_holds(executor):
    inputs = [values(size) for size in range(LAUNCHES + 20)]
    executor.reserve(inputs[-1])
    for x in inputs * 3:
        assert_array_equal(executor.run(x)[0], chained(x))
    assert executor.entry()(inputs[-1]) is not None


def test_an_entry_outlives_its_executor_but_not_its_closing():
    executor, x = Executor(chain(), debug=False), values(8)
    settle(executor, x)
    entry = executor.entry()
    del executor
    gc.collect()
    assert_array_equal(entry(x)[0], chained(x))

    with Executor(chain(), debug=False) as executor:
        settle(executor, x)
    assert executor.entry()(x) is None
    with pytest.raises(ExecutionError, match="closed"):
        executor.run(x)


def test_the_drivers_code_works_in_another_process(request):
    script = """
import sys
from nativert_executor import Executor, driver_code
from tests.executor.programs import *
driver_code(sys.stdin.buffer.read())
executor, x = Executor(chain(SLOW), debug=False), values(99)
settle(executor, x)
assert (executor.entry()(x)[0] == chained(x)).all()
assert "nativert_executor.native.driver" not in sys.modules
"""
    command = [sys.executable, "-c", script]
    subprocess.run(command, input=driver_code(), cwd=request.config.rootpath, check=True)
