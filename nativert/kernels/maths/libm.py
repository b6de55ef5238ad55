"""Calls to the C library, for what is too rare to earn a vector form."""

from __future__ import annotations

from nativert_executor.native.values import Value


def from_libm(name: str, *values: Value) -> Value:
    """Applies C's function of that name to each lane of values that share one type."""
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
