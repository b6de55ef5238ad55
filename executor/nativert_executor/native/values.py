"""Typed LLVM values, with Python's operators."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from nativert_executor.native.builder import Function

Operand: TypeAlias = "Value | int | float"


@dataclass(frozen=True)
class Type:
    """A scalar or a vector. Kinds are NumPy's ``b``, ``i``, ``u`` and ``f``.

    Besides those, ``p`` is an address and ``g`` a bfloat16, which can only be passed on.
    """

    kind: str
    bits: int
    lanes: int = 1

    def __mul__(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        if self.lanes > 1:
            return f"<{self.lanes} x {self * 1}>"
        if self.kind == "f":
            return {16: "half", 32: "float", 64: "double"}[self.bits]
        return {"p": "ptr", "g": "bfloat"}.get(self.kind, f"i{self.bits}")

    @property
    def suffix(self) -> str:
        """The type as the name of an overloaded intrinsic spells it."""
        scalar = "p0" if self.kind == "p" else f"{'f' if self.kind == 'f' else 'i'}{self.bits}"
        return f"v{self.lanes}{scalar}" if self.lanes > 1 else scalar

    def literal(self, number: float) -> str:
        """A scalar constant in LLVM's syntax."""
        if self.kind == "p":
            return "null"
        if self.kind == "b":
            return "true" if number else "false"
        if self.kind != "f":
            half = 1 << self.bits - 1
            return str((int(number) + half) % (2 * half) - half)
        if self.bits == 16:
            return "0xH" + struct.pack(">e", number).hex().upper()
        if self.bits == 32:
            (number,) = struct.unpack(">f", struct.pack(">f", number))
        return "0x" + struct.pack(">d", number).hex().upper()


BOOL, ADDRESS = Type("b", 1), Type("p", 64)
I8, I16, I32, I64 = (Type("i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type("u", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (Type("f", bits) for bits in (16, 32, 64))


class Value:
    """An SSA value. Scalars and Python numbers are widened to match the other operand.

    Integer division and remainder truncate, as the hardware's do. ``depth`` is the innermost scope
    that the value depends on, and ``number`` its value if all lanes hold one known constant.
    """

    __slots__ = ("depth", "function", "number", "text", "type")

    def __init__(
        self, function: Function, type: Type, text: str, depth: int, number: float | None = None
    ) -> None:
        self.function, self.type, self.text = function, type, text
        self.depth, self.number = depth, number

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a Value is not known until run time: use Function.when or select")

    def like(self, other: Operand) -> Value:
        """``other`` as a value with at least this one's lanes."""
        if not isinstance(other, Value):
            return self.function.constant(self.type, other)
        return other.splat(self.type.lanes)

    def _pair(self, other: Operand) -> tuple[Value, Value]:
        right = self.like(other)
        return right.like(self), right

    def _binary(self, other: Operand, signed: str, unsigned: str = "", real: str = "") -> Value:
        a, b = self._pair(other)
        name = {"i": signed, "f": real}.get(a.type.kind, unsigned or signed)
        result = BOOL * a.type.lanes if "cmp" in name else a.type
        return self.function.pure(result, f"{name} {a}, {b.text}", a, b)

    def __add__(self, other: Operand) -> Value:
        a, b = self._pair(other)
        if a.type.kind != "f" and 0 in (a.number, b.number):
            return b if a.number == 0 else a
        return a._binary(b, "add", real="fadd")

    def __sub__(self, other: Operand) -> Value:
        return self._binary(other, "sub", real="fsub")

    def __mul__(self, other: Operand) -> Value:
        a, b = self._pair(other)
        if 1 in (a.number, b.number):
            return b if a.number == 1 else a
        return a._binary(b, "mul", real="fmul")

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Operand) -> Value:
        return self.like(other) - self

    def __truediv__(self, other: Operand) -> Value:
        return self._binary(other, "", real="fdiv")

    def __rtruediv__(self, other: Operand) -> Value:
        return self.like(other) / self

    def __floordiv__(self, other: Operand) -> Value:
        """The divisor must be valid even where a loop around this never runs."""
        return self._binary(other, "sdiv", "udiv")

    def __mod__(self, other: Operand) -> Value:
        return self._binary(other, "srem", "urem", "frem")

    def __neg__(self) -> Value:
        if self.type.kind == "f":
            return self.function.pure(self.type, f"fneg {self}", self)
        return 0 - self

    def __and__(self, other: Operand) -> Value:
        return self._binary(other, "and")

    def __or__(self, other: Operand) -> Value:
        return self._binary(other, "or")

    def __xor__(self, other: Operand) -> Value:
        return self._binary(other, "xor")

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Value:
        return self._binary(other, "shl")

    def __rshift__(self, other: Operand) -> Value:
        return self._binary(other, "ashr", "lshr")

    def __lt__(self, other: Operand) -> Value:
        return self._binary(other, "icmp slt", "icmp ult", "fcmp olt")

    def __le__(self, other: Operand) -> Value:
        return self._binary(other, "icmp sle", "icmp ule", "fcmp ole")

    def __gt__(self, other: Operand) -> Value:
        return self._binary(other, "icmp sgt", "icmp ugt", "fcmp ogt")

    def __ge__(self, other: Operand) -> Value:
        return self._binary(other, "icmp sge", "icmp uge", "fcmp oge")

    def equals(self, other: Operand) -> Value:
        return self._binary(other, "icmp eq", real="fcmp oeq")

    def differs(self, other: Operand) -> Value:
        return self._binary(other, "icmp ne", real="fcmp une")

    def select(self, if_true: Operand, if_false: Operand) -> Value:
        """Chooses by this condition, lane by lane. One of the two must be a Value."""
        if isinstance(if_true, Value):
            a, b = if_true.splat(self.type.lanes)._pair(if_false)
        else:
            assert isinstance(if_false, Value)
            b, a = if_false.splat(self.type.lanes)._pair(if_true)
        if self.number is not None:
            return a if self.number else b
        return self.function.pure(a.type, f"select {self}, {a}, {b}", self, a, b)

    def minimum(self, other: Operand) -> Value:
        """The lesser value; this one where either is NaN."""
        return (self > other).select(other, self)

    def maximum(self, other: Operand) -> Value:
        """The greater value; this one where either is NaN."""
        return (self < other).select(other, self)

    def apply(self, intrinsic: str, *others: Operand) -> Value:
        """Calls an intrinsic whose operands and result share one type, such as ``sqrt``."""
        widest = max([self, *map(self.like, others)], key=lambda value: value.type.lanes)
        operands = [widest.like(operand) for operand in (self, *others)]
        name = f"llvm.{intrinsic}.{widest.type.suffix}"
        return self.function.call(name, widest.type, *operands, pure=True)

    def multiply_add(self, factor: Operand, addend: Operand) -> Value:
        if self.type.kind == "f":
            return self.apply("fmuladd", factor, addend)
        return self * factor + addend

    def to(self, scalar: Type) -> Value:
        """Converts each lane. A float that an integer cannot hold gives an arbitrary value."""
        source, target = self.type, scalar * self.type.lanes
        if target.kind == "b" and source.kind != "b":
            return self.differs(0)
        if str(source) == str(target):
            return Value(self.function, target, self.text, self.depth, self.number)
        wider = target.bits > source.bits
        if source.kind == "f" and target.kind != "f":
            name = "fptosi" if target.kind == "i" else "fptoui"
            return self.function.pure(target, f"{name} {self} to {target}", self).opaque()
        if source.kind == "f":
            name = "fpext" if wider else "fptrunc"
        elif target.kind == "f":
            name = "sitofp" if source.kind == "i" else "uitofp"
        elif "p" in (source.kind, target.kind):
            name = "ptrtoint" if source.kind == "p" else "inttoptr"
        else:
            name = "trunc" if not wider else "sext" if source.kind == "i" else "zext"
        return self.function.pure(target, f"{name} {self} to {target}", self)

    def opaque(self) -> Value:
        """The same value, but never poison, and closed to LLVM's loop analysis."""
        return self.function.pure(self.type, f"freeze {self}", self)

    def view(self, scalar: Type) -> Value:
        """The same bits, as however many lanes of ``scalar`` they fill."""
        target = scalar * (self.type.bits * self.type.lanes // scalar.bits)
        if str(target) == str(self.type):
            return Value(self.function, target, self.text, self.depth)
        return self.function.pure(target, f"bitcast {self} to {target}", self)

    def splat(self, lanes: int) -> Value:
        """A scalar in every lane. A vector stays as it is."""
        if lanes == 1 or self.type.lanes > 1:
            return self
        vector = self.type * lanes
        if self.number is not None:
            return self.function.constant(vector, self.number)
        first = self.function.pure(vector, f"insertelement {vector} poison, {self}, i32 0", self)
        return first.shuffle([0] * lanes)

    def lane(self, index: int) -> Value:
        if self.type.lanes == 1:
            return self
        return self.function.pure(self.type * 1, f"extractelement {self}, i32 {index}", self)

    def shuffle(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """Picks lanes from this vector and, counting on, from ``other``."""
        if len(lanes) == 1:
            return self.lane(lanes[0])
        second = self if other is None else other
        text = f"shufflevector {self}, {second}, {self.function.vector(I32, lanes)}"
        return self.function.pure(self.type * len(lanes), text, self, second)

    def any(self) -> Value:
        """Whether any lane of a condition holds."""
        return self if self.type.lanes == 1 else self.view(Type("u", self.type.lanes)).differs(0)

    def points_to(self, element: Type) -> Pointer:
        return Pointer(self, element)


@dataclass(frozen=True, eq=False)
class Pointer:
    """An address and what lies there. Indices count elements; a vector of them gathers."""

    address: Value
    element: Type

    def __add__(self, index: Value | int) -> Pointer:
        function = self.address.function
        step = index if isinstance(index, Value) else function.constant(I64, index)
        if step.number == 0 and step.type.lanes == 1:
            return self
        lanes = max(step.type.lanes, self.address.type.lanes)
        text = f"getelementptr {self.element}, {self.address}, {step}"
        return Pointer(function.pure(ADDRESS * lanes, text, self.address, step), self.element)

    def cast(self, element: Type) -> Pointer:
        return Pointer(self.address, element)

    def load(
        self,
        index: Value | int = 0,
        lanes: int = 1,
        mask: Value | None = None,
        *,
        stable: bool = False,
    ) -> Value:
        """Reads ``lanes`` elements. Lanes outside ``mask`` are not touched, and read as zero.

        A ``stable`` load promises that the memory is valid and unchanged as far out as the nearest
        branch or fence, so it may be shared and lifted out of loops.
        """
        at = (self + index).address
        function, result = at.function, self.element * max(lanes, at.type.lanes)
        if mask is None and at.type.lanes == 1:
            text = f"load {result}, {at}, align {1 if lanes > 1 else self.element.bits // 8 or 1}"
            return function.pure(result, text, at) if stable else function.effect(result, text)
        name, mask = self._masked("load", "gather", at, result, mask)
        # LLVM merges a load into an operation under the same mask, and may split it off unmasked.
        mask = mask & function.unknown_true if at.type.lanes == 1 else mask
        return function.call(name, result, at, mask, function.constant(result, 0), pure=stable)

    def store(self, index: Value | int, value: Operand, mask: Value | None = None) -> None:
        at = (self + index).address
        function = at.function
        if not isinstance(value, Value):
            value = function.constant(self.element, value)
        if mask is None and at.type.lanes == 1:
            align = 1 if value.type.lanes > 1 else value.type.bits // 8 or 1
            function.emit(f"store {value}, {at}, align {align}")
        else:
            name, mask = self._masked("store", "scatter", at, value.type, mask)
            if value.type.kind in "iu" and value.type.bits < 64:
                # Given a constant mask of one lane, LLVM's x86 back end forgets that a store
                # narrows its value, and writes all the bytes of the wider type.
                mask &= function.unknown_true
            function.run(name, value, at, mask)

    @staticmethod
    def _masked(
        near: str, scattered: str, at: Value, data: Type, mask: Value | None
    ) -> tuple[str, Value]:
        name = scattered if at.type.lanes > 1 else near
        mask = at.function.constant(BOOL, 1) if mask is None else mask
        return f"llvm.masked.{name}.{data.suffix}.{at.type.suffix}", mask.splat(data.lanes)

    def prefetch(self, index: Value | int, level: int = 1) -> None:
        """Asks for a line in the cache of that level. Any address is allowed."""
        at = (self + index).address
        read, locality, data = (at.function.constant(I32, n) for n in (0, 4 - level, 1))
        at.function.run("llvm.prefetch.p0", at, read, locality, data)

    def atomic_load(self, index: Value | int = 0, order: str = "acquire") -> Value:
        at = (self + index).address
        text = f"load atomic {self.element}, {at} {order}, align {self.element.bits // 8}"
        return at.function.effect(self.element, text)

    def atomic_store(self, index: Value | int, value: Operand, order: str = "release") -> None:
        at = (self + index).address
        size = self.element.bits // 8
        at.function.emit(f"store atomic {self._item(value)}, {at} {order}, align {size}")

    def atomic(self, operation: str, index: Value | int, value: Operand) -> Value:
        """Applies ``add``, ``xchg``, ``or`` or the like, and gives the value from before."""
        at = (self + index).address
        text = f"atomicrmw {operation} {at}, {self._item(value)} seq_cst"
        return at.function.effect(self.element, text)

    def replace(self, index: Value | int, expected: Operand, value: Operand) -> Value:
        """Compares and swaps atomically, and gives whether the element was ``expected``."""
        at = (self + index).address
        text = f"cmpxchg {at}, {self._item(expected)}, {self._item(value)} seq_cst seq_cst"
        pair = at.function.effect(self.element, text)
        return at.function.effect(BOOL, f"extractvalue {{{self.element}, i1}} {pair.text}, 1")

    def _item(self, value: Operand) -> Value:
        if isinstance(value, Value):
            return value
        return self.address.function.constant(self.element, value)
