"""Calls to the C library, for operands that are too rare to earn a vector form."""

from __future__ import annotations

from nativert_executor.native.values import Value


def patched(fast: Value, is_beyond: Value, name: str, *operands: Value) -> Value:
    """``fast``, but with C's function of that name in the lanes that are beyond its reach."""
    result = fast.function.variable(fast)
    with fast.function.when(is_beyond.any(), rarely=True):
        result.value = is_beyond.select(_each_lane(name, *operands), fast)
    return result.value


def _each_lane(name: str, *values: Value) -> Value:
    function, type = values[0].function, values[0].type
    symbol, scalar = name + "f" * (type.bits == 32), type * 1
    if type.lanes == 1:
        return function.call(symbol, scalar, *values, pure=True)
    arrays = [function.array(scalar, type.lanes) for _ in values]
    for array, value in zip(arrays, values, strict=True):
        array.store(0, value)
    with function.loop(type.lanes) as lane:
        operands = [array.load(lane) for array in arrays]
        arrays[0].store(lane, function.call(symbol, scalar, *operands))
    return arrays[0].load(0, type.lanes)
