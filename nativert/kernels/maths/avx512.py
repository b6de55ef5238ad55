"""AVX-512 instructions for small tables and exponents. Their users have portable forms too."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nativert_executor.native.target import current_target
from nativert_executor.native.values import BOOL, I32, Type, Value

_BITS = 512


def is_present() -> bool:
    """Whether the target has these instructions."""
    return current_target().vector_bytes * 8 == _BITS


def by_register(compute: Callable[..., Value], *values: Value) -> Value:
    """Applies a function of whole registers, as the others here are, to values of any one width."""
    lanes, full = values[0].type.lanes, _BITS // values[0].type.bits
    if lanes == full:
        return compute(*values)
    if lanes < full:
        repeats = [*range(lanes)] * (full // lanes)
        filled = (x.splat(full) if lanes == 1 else x.shuffle(repeats) for x in values)
        return compute(*filled).shuffle(range(lanes))
    parts = range(lanes // 2), range(lanes // 2, lanes)
    low, high = (by_register(compute, *(x.shuffle(part) for x in values)) for part in parts)
    return low.shuffle(range(lanes), high)


def looked_up(table: Sequence[float], index: Value) -> Value:
    """Entries of a table that fits two registers, as floats. The index wraps around."""
    function, type = index.function, Type("f", index.type.bits, index.type.lanes)
    entries = [*table] * (2 * type.lanes // len(table))
    low, high = (function.vector(type * 1, entries[at:][: type.lanes]) for at in (0, type.lanes))
    return function.call(_name("vpermi2var", type), type, low, index, high, pure=True)


def exponent(x: Value) -> Value:
    """``floor(log2(|x|))``, which is infinite for zero and for infinity."""
    return _masked("getexp", x)


def mantissa(x: Value) -> Value:
    """``|x|`` scaled to lie from 1 up to 2. Zero and infinity give 1."""
    return _masked("getmant", x, x.function.constant(I32, 0b0100))


def reciprocal(x: Value) -> Value:
    """``1 / x`` to 14 bits."""
    everywhere = x.function.constant(Type("u", x.type.lanes), -1)
    return x.function.call(_name("rcp14", x.type), x.type, x, x.like(0), everywhere, pure=True)


def scaled(x: Value, power: Value, least: float) -> Value:
    """``x * 2**floor(power)``, or zero where the power is below ``least``.

    Those lanes are not computed, so they cannot underflow slowly. Even NaN times ``2**inf`` is
    infinite.
    """
    text = f"fcmp uge {power}, {power.like(least).text}"  # or NaN
    return _masked("scalef", x, power, mask=x.function.pure(BOOL * x.type.lanes, text, power))


def _masked(operation: str, x: Value, *others: Value, mask: Value | None = None) -> Value:
    function, bits = x.function, Type("u", x.type.lanes)
    chosen = function.constant(bits, -1) if mask is None else mask.view(bits)
    operands = x, *others, x.like(0), chosen, function.constant(I32, 4)  # 4: the usual rounding
    return function.call(_name(f"mask.{operation}", x.type), x.type, *operands, pure=True)


def _name(operation: str, type: Type) -> str:
    return f"llvm.x86.avx512.{operation}.{'ps' if type.bits == 32 else 'pd'}.{_BITS}"
