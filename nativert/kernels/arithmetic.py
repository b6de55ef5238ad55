"""The operations of ``SCALARS`` on register values.

Each is total: no operand, however meaningless, makes it trap or yield poison.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

from nativert.ir.dtypes import DType
from nativert.ir.scalars import SCALARS
from nativert.kernels import elements, maths
from nativert_executor.native.target import current_target
from nativert_executor.native.values import F32, F64, Type, Value

_Table = dict[str, Callable[..., Value]]


def apply(operation: str, dtype: DType, *values: Value) -> Value:
    """Applies an operation to operands of ``dtype``. The result has the widest operand's lanes."""
    if operation == "where":
        condition, if_true, if_false = values
        return condition.select(if_true, if_false)
    lanes = max(value.type.lanes for value in values)
    kind = elements.register_type(dtype).kind
    result = _BY_KIND[kind][operation](*(value.splat(lanes) for value in values))
    is_exact = operation in _EXACT or SCALARS[operation].gives_bool
    return result if is_exact else elements.rounded(result, dtype)


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda value, *others: value.apply(name, *others)


# Integers


def _unsigned(value: Value) -> Value:
    return value.view(Type("u", value.type.bits))


def _positive_constant(value: Value) -> int | None:
    limit = 1 << value.type.bits - (value.type.kind == "i")
    return int(value.number) if value.number is not None and 0 < value.number < limit else None


def _high_product(a: Value, factor: int) -> Value:
    """The upper half of a product of uint64 values, from the 32-bit products that vectors have."""
    mask = (1 << 32) - 1
    low, high, (factor_high, factor_low) = a & mask, a >> 32, divmod(factor, 1 << 32)
    first = high * factor_low + (low * factor_low >> 32)
    second = low * factor_high + (first & mask)
    return high * factor_high + (first >> 32) + (second >> 32)


def _size_over(size: Value, divisor: int, *, is_signed: bool) -> Value:
    """Divides bits, read as unsigned, by a constant. A signed number's size leaves a bit spare.

    LLVM too multiplies by the reciprocal, but for 64 bits it does so a lane at a time.
    """
    a, shift = _unsigned(size), (divisor - 1).bit_length()
    is_wide = a.type.bits == 64 and min(a.type.lanes * 8, current_target().vector_bytes) >= 32
    if not is_wide or divisor.bit_count() == 1:
        quotient = a // divisor
    elif is_signed:
        quotient = _high_product(a, (1 << 63 + shift) // divisor + 1) >> shift - 1
    else:
        # The reciprocal has 65 bits, and its leading one adds `a` itself.
        high = _high_product(a, (1 << 64 + shift) // divisor + 1 - (1 << 64))
        quotient = (high + (a - high >> 1)) >> shift - 1
    return quotient.view(size.type)


def _trunc_divide(a: Value, b: Value) -> Value:
    is_signed = a.type.kind == "i"
    if constant := _positive_constant(b):
        if a.type.bits < 64:
            return a // b
        if not is_signed:
            return _size_over(a, constant, is_signed=False)
        sign = a >> 63
        return (_size_over((a ^ sign) - sign, constant, is_signed=True) ^ sign) - sign
    traps = _unsigned(b + 1) < 2 if is_signed else b.equals(0)
    divisor = traps.select(1, b)
    if a.type.bits == 64:
        quotient = a // divisor
    else:
        # Only floats have a vector division, and one of twice the width truncates exactly.
        real = F64 if a.type.bits == 32 else F32
        quotient = (a.to(real) / divisor.to(real)).to(a.type)
    # Dividing by 0 or -1 is defined as multiplying by it.
    return traps.select(-a & b, quotient)


def _floor_divide(a: Value, b: Value) -> Value:
    divisor = _positive_constant(b)
    if divisor and divisor.bit_count() == 1:
        return a >> divisor.bit_length() - 1
    if a.type.kind == "u":
        return _trunc_divide(a, b)
    if divisor:
        sign = a >> a.type.bits - 1
        return _size_over(a ^ sign, divisor, is_signed=True) ^ sign
    rest = _rest(_trunc_divide, a, b)
    return _trunc_divide(a, b) - (rest.differs(0) & ((rest ^ b) < 0)).to(a.type)


def _rest(divide: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    rest = a - divide(a, b) * b
    return rest if _positive_constant(b) else b.equals(0).select(0, rest)


def _remainder(a: Value, b: Value) -> Value:
    divisor = _positive_constant(b)
    return a & divisor - 1 if divisor and divisor.bit_count() == 1 else _rest(_floor_divide, a, b)


def _integer_power(base: Value, exponent: Value) -> Value:
    if exponent.number is not None and exponent.number >= 0:
        return maths.whole_power(base, int(exponent.number))
    function, is_signed = base.function, base.type.kind == "i"
    # Of the negative powers only those of 1 and -1 survive, and they follow the exponent's parity.
    first = (exponent < 0).select(exponent & 1, exponent) if is_signed else exponent
    result, square, bits = map(function.variable, (base.like(1), base, first))
    with function.forever():
        left, factor, product = bits.value, square.value, result.value
        with function.when(~left.differs(0).any()):
            function.leave()
        result.value = (left & 1).differs(0).select(product * factor, product)
        square.value, bits.value = factor * factor, left >> 1
    if not is_signed:
        return result.value
    return ((exponent < 0) & base.differs(1) & base.differs(-1)).select(0, result.value)


def _shift(shift: Callable[[Value, Value], Value], a: Value, amount: Value) -> Value:
    last = a.type.bits - 1
    if shift is operator.rshift and a.type.kind == "i":
        return a >> _unsigned(amount).minimum(last).view(a.type)
    return (_unsigned(amount) > last).select(0, shift(a, amount & last))


# Floats


def _extreme(name: str, a: Value, b: Value) -> Value:
    if not current_target().is_x86:
        return a.apply(name, b)
    if a.number is not None:
        a, b = b, a
    # The x86 instruction passes on a NaN in one of its operands only.
    result = a.maximum(b) if name == "maximum" else a.minimum(b)
    if b.number is not None and not math.isnan(b.number):
        return result
    return b.differs(b).select(b, result)


def _crosses_zero(rest: Value, divisor: Value) -> Value:
    return rest.differs(0) & ((rest < 0) ^ (divisor < 0))


def _float_remainder(a: Value, b: Value) -> Value:
    rest = maths.fmod(a, b)
    return _crosses_zero(rest, b).select(rest + b, rest).apply("copysign", b)


def _float_floor_divide(a: Value, b: Value) -> Value:
    """Agrees with the remainder, which ``floor(a / b)`` does not where the division rounds up."""
    rest = maths.fmod(a, b)
    nearly = (a - rest) / b - _crosses_zero(rest, b).to(a.type)
    floor = nearly.apply("floor")
    whole = (nearly - floor > 0.5).select(floor + 1, floor)
    return b.equals(0).select(a / b, whole.apply("copysign", a / b))


_EXACT = {"negative", "absolute", "maximum", "minimum", "copysign", "floor", "ceil", "trunc"}

_NUMBERS: _Table = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "less": operator.lt,
    "less_equal": operator.le,
}
_BITS: _Table = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
}
_BOOLEANS: _Table = _BITS | {
    "add": operator.or_,  # only in reductions and scans
    "multiply": operator.and_,
    "maximum": operator.or_,
    "minimum": operator.and_,
    "equal": lambda a, b: ~(a ^ b),
    "not_equal": operator.xor,
    "less": lambda a, b: ~a & b,
    "less_equal": lambda a, b: ~a | b,
}
_INTEGERS: _Table = {
    **_NUMBERS,
    **_BITS,
    "absolute": lambda a: a.maximum(-a) if a.type.kind == "i" else a,
    "maximum": Value.maximum,
    "minimum": Value.minimum,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "trunc_divide": _trunc_divide,
    "fmod": partial(_rest, _trunc_divide),
    "power": _integer_power,
    "left_shift": partial(_shift, operator.lshift),
    "right_shift": partial(_shift, operator.rshift),
}
_FLOATS: _Table = {
    **_NUMBERS,
    **maths.FUNCTIONS,
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "rint", "trunc", "copysign")},
    "absolute": _intrinsic("fabs"),
    "maximum": partial(_extreme, "maximum"),
    "minimum": partial(_extreme, "minimum"),
    "divide": operator.truediv,
    "floor_divide": _float_floor_divide,
    "remainder": _float_remainder,
    "fmod": maths.fmod,
}
_BY_KIND = {"b": _BOOLEANS, "i": _INTEGERS, "u": _INTEGERS, "f": _FLOATS}
