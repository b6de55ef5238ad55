import ctypes

import numpy as np

from nativert_executor.native.builder import Function
from nativert_executor.native.linker import Library, assemble
from nativert_executor.native.target import current_target
from nativert_executor.native.values import ADDRESS, F32, I64


def call(function, *arguments):
    library = Library([assemble([function.finish("f")], current_target())], current_target())
    entry = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(arguments))
    numbers = [a.ctypes.data if isinstance(a, np.ndarray) else a for a in arguments]
    return entry(library.address("f"))(*numbers)


def test_a_masked_loop_touches_only_its_own_lanes():
    f = Function(I64, ADDRESS, I64)
    data, length = f.parameters[0].points_to(F32), f.parameters[1]
    with f.loop(length, step=8) as i:
        mask = f.vector(I64, range(8)) < length - i
        data.store(i, data.load(i, 8, mask).apply("sqrt") * 2, mask)
    x = np.arange(20, dtype=np.float32)
    call(f, x, 13)
    np.testing.assert_allclose(x, [*np.sqrt(np.arange(13)) * 2, *range(13, 20)], rtol=1e-6)


def test_a_value_lifted_from_an_empty_loop_is_there_afterwards():
    f = Function(I64, I64, I64)
    length, factor = f.parameters
    total = f.variable(f.integer(0))
    with f.loop(length) as i:
        with f.when(i.equals(5)):
            f.leave()
        total.value += factor * factor
    f.give(total.value + factor * factor)
    assert [call(f, n, 3) for n in (0, 2, 99)] == [9, 27, 54]


def test_gathers_and_atomics():
    f = Function(I64, ADDRESS)
    data = f.parameters[0].points_to(I64)
    data.store(4, data.load(f.vector(I64, [3, 2, 1, 0])))
    data.atomic("add", 0, 10)
    f.give(data.replace(1, 1, 7).to(I64) + data.replace(2, 0, 7).to(I64) * 2)
    x = np.arange(8)
    assert call(f, x) == 1
    assert x.tolist() == [10, 7, 2, 3, 3, 2, 1, 0]
