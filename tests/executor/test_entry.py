"""The native entry runs exactly what Python has prepared, and declines all else."""

import gc
import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nativert_executor import ExecutionError, Executor, InputError, driver_code
from nativert_executor.memory import aligned
from nativert_executor.native.records import LAUNCHES
from tests.executor.programs import SLOW, Sketch, chain, chained, settle, values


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


def test_buffers_are_written_natively(executor):
    x, entry = values(8), executor.entry(["x"], ["y"])
    first, second = np.zeros((2, 8), np.float32)
    before = executor.statistics().native_runs
    assert entry({"x": x}, {"y": first})["y"] is first
    assert executor.run(x, out=[second])[0] is second
    fresh = [entry({"x": x}, none)["y"] for none in (None, {}, {"y": None})]
    assert_array_equal([first, second, *fresh], [chained(x)] * 5)
    assert executor.statistics().native_runs == before + 5


def test_a_buffer_that_does_not_suit_is_left_to_pythons_errors(executor):
    x, entry, frozen = values(8), executor.entry(["x"], ["y"]), values(8)
    frozen.flags.writeable = False
    unaligned = np.frombuffer(bytearray(33), np.float32, offset=1)
    shapes = [values(7), values(9), values((8, 1)), values(16)[::2]]
    for bad in [*shapes, frozen, unaligned, x, x.astype(">f4"), np.zeros(8), x.tolist(), 1.0]:
        references = sys.getrefcount(bad)
        assert entry({"x": x}, {"y": bad}) is None
        assert sys.getrefcount(bad) == references
        with pytest.raises(InputError, match="the buffer for output 'y'"):
            executor.run(x, out=[bad])
    for bad in {"z": values(8)}, {"y": values(8), "z": None}, [values(8)], values(8):
        assert entry({"x": x}, bad) is None
    assert executor.entry(["x"])({"x": x}, {}) is None
    with pytest.raises(InputError, match="each of 1 outputs"):
        executor.run(x, out=[])


def test_a_buffer_may_touch_but_not_overlap_an_input_a_weight_or_another_buffer():
    s, memory = Sketch(), aligned(values(80))
    x, weight = s.input("x"), s.weight(0)
    s.weights[0] = memory[48:49]
    s.kernel("scale", x, weight, s.output("y"))
    s.kernel("add", x, x, s.output("z"))
    executor, x, z = Executor(s.finish(), debug=False), memory[8:16], memory[28:36]
    settle(executor, x)
    entry = executor.entry(["x"], ["y", "z"])
    for start in range(72):
        y = memory[start : start + 8]
        is_apart = not any(np.shares_memory(y, other) for other in (x, z, s.weights[0]))
        assert (entry({"x": x}, {"y": y, "z": z}) is not None) == is_apart
        if is_apart:
            assert_array_equal((y, z), (x * memory[48], x + x))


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
        output = weakref.ref(entry({"x": x}, {"y": x.copy()})["y"])
        assert output() is None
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
