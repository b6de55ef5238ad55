"""Each test changes something between calls. The answer must be the plain function's."""

import dataclasses
import enum
import functools
import gc
import os
import pickle
import sys
import weakref
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import nativert
from tests.frontends.numpy.agreement import agrees, assert_same

X = np.arange(6.0).reshape(2, 3)
WEIGHTS, SCALE = np.ones(3), 2


def follows(function, *changes, args=(X,)):
    """Holds one jitted function to the plain one after each change, which must matter."""
    jitted, before = nativert.jit(function), None
    for change in (lambda: None, *changes):
        change()
        want = function(*args)
        assert before is None or not np.array_equal(want, before)
        for _ in range(3):  # later calls take the native entry
            assert_same(jitted(*args), want)
        before = want
    return jitted


def helper(x):
    return x * SCALE


def test_globals_and_the_functions_called_are_followed(monkeypatch):
    monkeypatch.setitem(globals(), "WEIGHTS", np.ones(3))
    follows(
        lambda x: helper(x) + WEIGHTS * 2 + abs(x),
        lambda: WEIGHTS.fill(5),
        lambda: monkeypatch.setitem(globals(), "WEIGHTS", np.arange(3, dtype=np.int8)),
        lambda: monkeypatch.setitem(globals(), "SCALE", 3),
        lambda: monkeypatch.setitem(globals(), "helper", np.square),
        lambda: monkeypatch.setitem(globals(), "abs", np.negative),
    )


def test_closures_defaults_and_containers_are_followed():
    bias, table, layers = np.ones(3), {"a": 1}, [np.ones(3)]

    def function(x, power=2):
        import numpy

        return numpy.power(x, power) + bias + table.get("b", 0) + sum(table.values()) + sum(layers)

    def rebind():
        nonlocal bias
        bias = 7

    follows(
        function,
        rebind,
        lambda: setattr(function, "__defaults__", (3,)),
        lambda: table.update(b=4),
        lambda: table.update(a=2),
        lambda: layers.append(np.ones(1)),
        lambda: layers[0].fill(3),
    )


class Mode(enum.Enum):
    UP, DOWN = 1, -1


class Base:
    shift = 1

    def forward(self, x):
        return x + self.shift


class Layer(Base):
    def __init__(self):
        self.weights, self.config = np.ones(3), SimpleNamespace(mode=Mode.UP)

    @property
    def doubled(self):
        return self.weights * 2

    def forward(self, x):
        return super().forward(x) * self.doubled * self.config.mode.value + getattr(
            self, "extra", 0
        )

    def __call__(self, x):
        return self.forward(x)

    @nativert.jit
    def method(self, x):
        return self(x)


def test_attributes_properties_and_methods_are_followed(monkeypatch):
    layer = Layer()
    follows(
        layer,
        lambda: layer.weights.fill(3),
        lambda: setattr(layer.config, "mode", Mode.DOWN),
        lambda: monkeypatch.setattr(Base, "shift", 2),
        lambda: setattr(layer, "shift", 3),
        lambda: setattr(layer, "extra", 4),
        lambda: monkeypatch.setattr(Base, "forward", lambda self, x: -x),
        lambda: setattr(layer, "forward", np.exp),
    )


def test_a_jitted_method_serves_every_instance_and_keeps_none_alive():
    for value in range(4):
        layer, x = Layer(), X.copy()
        layer.weights *= value
        assert_same(layer.method(x), layer(x))
        references = [weakref.ref(item) for item in (layer, layer.weights, x)]
        del layer, x
        gc.collect()
        assert not any(reference() is not None for reference in references)
    assert Layer.method.statistics().compiles == 1


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    low: np.ndarray
    high: float = 1.0

    def scaled(self):
        return self.low * SCALE


class Pair(NamedTuple):
    left: np.ndarray
    right: np.ndarray

    def total(self):
        return self.left + self.right * SCALE


@functools.cache
def window(length):
    return np.hanning(length)


def test_objects_made_inside_and_cached_functions_are_followed(monkeypatch):
    follows(
        lambda x: dataclasses.replace(Box(x), high=2).scaled() + window(3),
        lambda: monkeypatch.setitem(globals(), "SCALE", 5),
        lambda: window(3).fill(9),
    )
    follows(lambda x: Pair(x, x).total(), lambda: monkeypatch.setitem(globals(), "SCALE", 6))


def test_arguments_and_results_are_trees_with_keywords_and_defaults():
    @nativert.jit
    def function(tree, *rest, gain=2, name="n", **more):
        pair = Pair(tree["a"][0] * gain, tree["a"][1].low)
        return {name: [pair, (sum(rest), None)], "more": more, "total": pair.total().sum()}

    for args, kwargs in [((), {}), ((X, 1), {"gain": 0.5}), ((), {"name": "m", "other": [X]})]:
        tree = {"a": (X, Box(X + 1))}
        assert_same(function(tree, *args, **kwargs), function.__wrapped__(tree, *args, **kwargs))
    box = nativert.jit(lambda x: Box(x + 1, high=x.max()))(X)
    assert_same((type(box), box.low, box.high), (Box, X + 1, X.max()))


def test_type_dtype_rank_and_layout_each_get_their_own_answer():
    function = nativert.jit(lambda x: np.asarray(x) * 2 + 1)
    for x in [
        X,
        X.astype("f4"),
        X.astype(">f8"),
        X[0],
        X.T[::-1],
        X[:0],
        np.int8(3),
        3,
        2.5,
        True,
        [1, 2],
        [0.5],
    ]:
        agrees(function.__wrapped__, x, compiled=function)


def test_sizes_and_numbers_that_vary_stop_compiling():
    @nativert.jit
    def function(x, y, k, rate):
        top = np.sort(x + y)[:k] * (rate / 2) + k
        return top / len(x) if rate > 0 else -top

    for n in range(4, 12):
        agrees(function.__wrapped__, np.arange(n), np.ones(n), n - 2, n / 7, compiled=function)
    assert function.statistics().compiles == 2
    for n, m, k, rate in [(5, 1, 2, 1.0), (5, 5, -1, 1.0), (5, 5, 9, -1.0), (5, 5, 0, 1.0)]:
        agrees(function.__wrapped__, np.arange(n), np.ones(m), k, rate, compiled=function)
    with pytest.raises(nativert.InputError, match=r"test_guards.py:\d+: cannot broadcast"):
        function(np.ones(5), np.ones(4), 1, 1.0)


def test_a_float_that_a_long_loop_accumulates_compiles_once():
    @nativert.jit
    def integrate(x, step):
        elapsed = 0.0
        for _ in range(40):
            x, elapsed = x + step * elapsed, elapsed + step
        return x, elapsed

    for step in 0.1, 0.2, 0.3:
        agrees(integrate.__wrapped__, X, step, compiled=integrate)
    assert integrate.statistics().compiles == 1


def test_python_numbers_keep_pythons_errors_and_signed_zeros():
    function = nativert.jit(lambda x, k: x + 6 // k)
    for k in 1, 2, 3:
        agrees(function.__wrapped__, np.ones(2, "u1"), k, compiled=function)
    with pytest.raises(ZeroDivisionError):
        function(np.ones(2, "u1"), 0)
    with pytest.raises(OverflowError):
        function(np.ones(2, "u1"), -1)
    config = SimpleNamespace(zero=0.0)
    follows(lambda x: np.copysign(x, config.zero), lambda: setattr(config, "zero", -0.0))


def test_an_error_that_the_function_catches_is_not_baked_in():
    @nativert.jit
    def function(x, k):
        try:
            return x * (1 / k)
        except ZeroDivisionError:
            return -x

    for k in 0.0, 2.0, 0.0:
        agrees(function.__wrapped__, X, k, compiled=function)


def test_written_arguments_may_be_the_same_overlap_or_be_strided():
    @nativert.jit
    def function(a, b):
        a += 1
        a *= b
        return a, b.sum()

    cases = [
        lambda m: (m[:4], m[4:]),
        lambda m: (m[:4],) * 2,
        lambda m: (m[1:5], m[:4]),
        lambda m: (m[2:6], m[3::-1]),
        lambda m: (m[::2], np.ones(4)),
        lambda m: (m[::2], m[1::2]),
    ]
    for case in cases * 2:
        mine, theirs = np.arange(8.0), np.arange(8.0)
        arguments = case(mine)
        result = function(*arguments)
        assert_same((result, mine), (function.__wrapped__(*case(theirs)), theirs))
        assert result[0] is arguments[0]
    with pytest.raises(ValueError, match="read-only"):
        function(np.broadcast_to(1.0, 4), np.ones(4))


def test_a_captured_array_is_written_once_in_each_call():
    state = SimpleNamespace(total=np.zeros(3))

    @nativert.jit
    def add(x):
        state.total += x.sum(0)

    assert [add(X) for _ in range(5)] == [None] * 5
    assert_same(state.total, X.sum(0) * 5)


def test_strides_decide_whether_a_reshape_is_a_view():
    @nativert.jit
    def function(x):
        x.reshape(-1)[0] = -1

    for order in "CFCF":
        agrees(function.__wrapped__, np.asarray(X, order=order), compiled=function)


def test_identity_among_arguments_is_guarded():
    function = nativert.jit(lambda a, b: a + 1 if a is b else a - b)
    for b in X.copy(), X, X.copy():
        assert_same(function(X, b), function.__wrapped__(X, b))


def test_a_constant_is_frozen_and_a_new_one_is_seen():
    source = np.ones((3, 2))
    held = SimpleNamespace(weights=nativert.constant(source))
    source[:] = 2
    assert_same(held.weights, np.ones((3, 2)))
    with pytest.raises(ValueError, match="WRITEABLE"):
        held.weights.flags.writeable = True
    follows(lambda x: x @ held.weights, lambda: setattr(held, "weights", nativert.constant(source)))


def test_explain_names_the_guard_and_the_cache_is_bounded():
    function = nativert.jit(lambda x, mode: x * len(mode), max_programs=2)
    assert "nothing" in function.explain({"x": X, "mode": "a"})
    function(X, "a")
    assert function.explain({"x": X, "mode": "a"}) is None
    assert "mode is 'bb', not 'a'" in function.explain({"x": X, "mode": "bb"})
    assert "'x' must be float64" in function.explain({"x": X.astype("f4"), "mode": "a"})
    for mode in "bb", "ccc", "a":
        assert_same(function.run({"x": X, "mode": mode}), {"output": X * len(mode)})
    assert (function.statistics().programs, function.statistics().compiles) == (2, 4)


def test_threads_share_a_function():
    function = nativert.jit(lambda x, k: x.sum() * k)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: function(np.ones(n % 7 + 1), n), range(300)))
    assert results == [(n % 7 + 1) * n for n in range(300)]


@nativert.jit
def doubled(x):
    return x * SCALE


def test_jitted_functions_nest_and_pickle(monkeypatch):
    follows(lambda x: doubled(x) + 1, lambda: monkeypatch.setitem(globals(), "SCALE", 9))
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert_same(pickle.loads(pickle.dumps(nativert.jit(helper)))(X), helper(X))


def test_the_environment_is_followed(monkeypatch):
    follows(lambda x: x + int(os.environ.get("GAIN", 0)), lambda: monkeypatch.setenv("GAIN", "3"))


def test_the_members_of_sets_deques_and_enums_are_followed():
    class Stage:
        gain = 2

    class Mean(enum.Enum):
        IMAGES = [1.0, 2.0, 3.0]  # noqa: RUF012

    stage, tags, recent = Stage(), {1}, deque([X], maxlen=2)
    stages = {stage}

    def function(x):
        assert isinstance(tags, set)
        x = x * sum(each.gain for each in stages) + sum(recent.copy()) - Mean.IMAGES.value
        return x + (5 in tags) + len(tags.union([1]) - {5})

    follows(
        function,
        lambda: setattr(stage, "gain", 3),
        lambda: tags.add(5),
        lambda: tags.add(6),
        lambda: recent.append(X),
        lambda: Mean.IMAGES.value.reverse(),
    )


def test_what_a_class_gains_and_what_an_import_finds_are_followed(monkeypatch):
    class Settings:
        pass

    settings = Settings()
    monkeypatch.setitem(sys.modules, "a_plugin", SimpleNamespace(__name__="a_plugin", gain=2))

    def function(x):
        import a_plugin

        return (x if settings else -x) * getattr(Settings(), "gain", 1) * a_plugin.gain

    follows(
        function,
        lambda: setattr(Settings, "gain", 5),
        lambda: setattr(Settings, "__len__", lambda _: 0),
        lambda: sys.modules.update(a_plugin=SimpleNamespace(__name__="a_plugin", gain=3)),
    )


def test_a_cached_method_is_asked_in_each_call():
    class Filter:
        gain = 2

        @functools.cache  # noqa: B019
        def window(self, length, *, dtype):
            return np.full(length, self.gain, dtype)

    def change():
        Filter.gain = 3
        Filter.window.cache_clear()

    follows(lambda x, f: x * f.window(x.shape[1], dtype=np.int8), change, args=(X, Filter()))


def test_what_asarray_converts_is_read_afresh():
    class Table:
        rows = X.copy()

        def __array__(self, dtype=None, copy=None):
            return self.rows * 2

    table, masked = Table(), np.ma.array(X.copy(), mask=X > 2)
    jitted = follows(
        lambda t, m: np.asarray(t, np.float32) + np.array(m),
        lambda: table.rows.fill(1),
        lambda: masked.data.fill(7),
        args=(table, masked),
    )
    assert jitted.statistics().compiles == 1


def test_ordinary_containers_behave_as_themselves():
    result = nativert.jit(lambda x: SimpleNamespace(twice=x * 2))(X)
    assert_same(vars(result), {"twice": X * 2})
    agrees(lambda x, rows, table: (x[rows], list(reversed(table))), X, [], {"a": 1, "b": 2})


def test_data_of_an_exception_class_is_followed():
    class TooLargeError(Exception):
        limit = 2

    follows(
        lambda x: np.minimum(x, TooLargeError.limit), lambda: setattr(TooLargeError, "limit", 4)
    )
