"""Measures the most arithmetic that the target can do, as a yardstick for profiles."""

from __future__ import annotations

import ctypes
import operator
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, reduce

from nativert_executor.native.builder import Definition, Function
from nativert_executor.native.linker import Library, assemble
from nativert_executor.native.target import Target
from nativert_executor.native.values import ADDRESS, F32, I64

_PASSES, _ROUNDS = 4_000_000, 5


@cache
def peak_rate(target: Target, threads: int) -> float:
    """Float32 operations a second, on threads that run at once and never wait for memory."""
    lanes, chains = target.vector_bytes // 4, target.vector_registers * 3 // 4
    library = Library([assemble([_multiply_adds(lanes, chains)], target)], target)
    loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.address("peak"))

    def work(_: int) -> None:
        loop((ctypes.c_float * (lanes * (chains + 1)))(), _PASSES)

    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_ROUNDS):
            start = time.perf_counter()
            list(pool.map(work, range(threads)))
            times.append(time.perf_counter() - start)
    return 2 * lanes * chains * _PASSES * threads / min(times)


def _multiply_adds(lanes: int, chains: int) -> Definition:
    """The sums start from memory and end in it, so that LLVM can neither merge nor drop them."""
    function = Function(None, ADDRESS, I64)
    address, passes = function.parameters
    memory = address.points_to(F32)
    sums = [function.variable(memory.load(chain * lanes, lanes)) for chain in range(chains)]
    factor = memory.load(chains * lanes, lanes)
    with function.loop(passes):
        for total in sums:
            total.value = total.value.multiply_add(factor, factor)
    memory.store(0, reduce(operator.add, (total.value for total in sums)))
    return function.finish("peak")
