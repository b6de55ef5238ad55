"""Builds an LLVM function from ``with`` blocks and operators on values.

A pure instruction is written once, in the outermost loop that has its operands. With that done
here, the code needs almost none of LLVM's slow optimisation passes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

from nativert_executor.native.values import ADDRESS, BOOL, I64, Operand, Pointer, Type, Value

_RARELY = ', !prof !{!"branch_weights", i32 1, i32 2000}'


@dataclass
class _Scope:
    is_loop: bool
    lines: list[str] = field(default_factory=list)
    known: dict[str, Value] = field(default_factory=dict)


@dataclass(frozen=True)
class Definition:
    """A finished function, and the declarations of all that it calls."""

    name: str
    text: str
    declarations: dict[str, str]


class Variable:
    """A value that changes; it ends up in a register."""

    def __init__(self, slot: Pointer, type: Type) -> None:
        self._slot, self._type = slot, type

    @property
    def value(self) -> Value:
        return self._slot.load(0, self._type.lanes)

    @value.setter
    def value(self, value: Operand) -> None:
        if not isinstance(value, Value):
            value = self._slot.address.function.constant(self._type, value)
        self._slot.store(0, value.splat(self._type.lanes))


class Function:
    """A function being written. ``result`` is None if it returns nothing."""

    def __init__(self, result: Type | None, *parameters: Type) -> None:
        self._result = result
        self._numbers = count()
        self._scopes = [_Scope(is_loop=False)]
        self._stack: list[str] = []
        self._exits: list[str] = []
        self._declarations: dict[str, str] = {}
        self.parameters = [Value(self, type, self._name(), 0) for type in parameters]

    def finish(self, name: str) -> Definition:
        """A function that runs off its end returns zero."""
        last = "void" if self._result is None else self.constant(self._result, 0)
        body = "\n".join([*self._stack, *self._scopes[0].lines, f"ret {last}"])
        head = f"define {self._result or 'void'} @{name}({', '.join(map(str, self.parameters))})"
        return Definition(name, f"{head} #0 {{\n{body}\n}}", self._declarations)

    # Values

    def constant(self, type: Type, number: float) -> Value:
        text = type.literal(number)
        if type.lanes > 1:
            text = f"splat ({type * 1} {text})"
        return Value(self, type, text, 0, number)

    def vector(self, scalar: Type, numbers: Sequence[float]) -> Value:
        if len(numbers) == 1:
            return self.constant(scalar, numbers[0])
        items = ", ".join(f"{scalar} {scalar.literal(number)}" for number in numbers)
        return Value(self, scalar * len(numbers), f"<{items}>", 0)

    def integer(self, value: Value | int) -> Value:
        return value if isinstance(value, Value) else self.constant(I64, value)

    @cached_property
    def unknown_true(self) -> Value:
        """True, in a way that LLVM cannot fold."""
        slot, name = self._name(), self._name()
        self._stack += [f"{slot} = alloca i1", f"store volatile i1 true, ptr {slot}"]
        self._stack.append(f"{name} = load volatile i1, ptr {slot}")
        return Value(self, BOOL, name, 0)

    def array(self, element: Type, length: int) -> Pointer:
        """Uninitialised stack memory that lasts for the whole call."""
        name = self._name()
        self._stack.append(f"{name} = alloca [{length} x {element}], align 64")
        return Pointer(Value(self, ADDRESS, name, 0), element)

    def variable(self, first: Value) -> Variable:
        name = self._name()
        self._stack.append(f"{name} = alloca {first.type}")
        variable = Variable(Pointer(Value(self, ADDRESS, name, 0), first.type * 1), first.type)
        variable.value = first
        return variable

    # Instructions

    def emit(self, line: str) -> None:
        self._scopes[-1].lines.append(line)

    def effect(self, type: Type, text: str) -> Value:
        """An instruction that stays where it is written."""
        name = self._name()
        self.emit(f"{name} = {text}")
        return Value(self, type, name, len(self._scopes) - 1)

    def pure(self, type: Type, text: str, *operands: Value) -> Value:
        """An instruction that may be shared, and lifted out of loops but not out of branches."""
        needed = max(operand.depth for operand in operands)
        for scope in self._scopes[needed:]:
            if (known := scope.known.get(text)) is not None:
                return known if known.type == type else Value(self, type, known.text, known.depth)
        depth = len(self._scopes) - 1
        while depth > needed and self._scopes[depth].is_loop:
            depth -= 1
        value = self._scopes[depth].known[text] = Value(self, type, self._name(), depth)
        self._scopes[depth].lines.append(f"{value.text} = {text}")
        return value

    def call(
        self, callee: str | Value, result: Type, *operands: Value, pure: bool = False
    ) -> Value:
        """Calls a function by name or by address."""
        text = self._call(callee, str(result), operands)
        return self.pure(result, text, *operands) if pure else self.effect(result, text)

    def run(self, callee: str | Value, *operands: Value) -> None:
        """Calls a function that returns nothing."""
        self.emit(self._call(callee, "void", operands))

    def _call(self, callee: str | Value, result: str, operands: Sequence[Value]) -> str:
        if isinstance(callee, str):
            types = ", ".join(str(operand.type) for operand in operands)
            self._declarations[callee] = f"declare {result} @{callee}({types})"
        target = f"@{callee}" if isinstance(callee, str) else callee.text
        return f"call {result} {target}({', '.join(map(str, operands))})"

    # Control flow

    @contextmanager
    def loop(
        self, stop: Value | int, start: Value | int = 0, step: Value | int = 1
    ) -> Iterator[Value]:
        """Counts from ``start`` while below ``stop``. A single known pass is written as no loop."""
        are_known = isinstance(stop, int) and isinstance(start, int) and isinstance(step, int)
        if are_known and start < stop <= start + step:
            yield self.integer(start)
            return
        counter = self.variable(self.integer(start))
        head, done = self._label(), self._label()
        self._branch(self.integer(start) < stop, head, done, then=head)
        self._exits.append(done)
        with self._scope(is_loop=True):
            index = counter.value
            yield index
            counter.value = following = self.effect(
                I64, f"add nsw {index}, {index.like(step).text}"
            )
            self._branch(following < stop, head, done, then=done)
        self._exits.pop()

    @contextmanager
    def forever(self) -> Iterator[None]:
        """Repeats until ``leave`` or ``give``."""
        head, done = self._label(), self._label()
        self._jump(head, then=head)
        self._exits.append(done)
        with self._scope(is_loop=True):
            yield
            self._jump(head, then=done)
        self._exits.pop()

    @contextmanager
    def when(self, condition: Value, *, rarely: bool = False) -> Iterator[None]:
        """Around a branch that is taken ``rarely``, LLVM keeps the registers for the other path."""
        body, done = self._label(), self._label()
        self._branch(condition, body, done, then=body, note=_RARELY if rarely else "")
        with self._scope(is_loop=False):
            yield
            self._jump(done, then=done)

    @contextmanager
    def fence(self) -> Iterator[None]:
        """Nothing written inside is lifted out, or shared with what follows."""
        with self._scope(is_loop=False):
            yield

    def leave(self) -> None:
        """Breaks out of the innermost loop."""
        self._jump(self._exits[-1], then=self._label())

    def give(self, value: Operand | None = None) -> None:
        """Returns from the function."""
        if self._result is not None and not isinstance(value, Value):
            value = self.constant(self._result, value or 0)
        self.emit(f"ret {'void' if value is None else value}\n{self._label()}:")

    @contextmanager
    def _scope(self, *, is_loop: bool) -> Iterator[None]:
        scope = _Scope(is_loop)
        # A loop's entry must follow whatever gets lifted out of it, so it moves into the scope.
        if is_loop:
            scope.lines.append(self._scopes[-1].lines.pop())
        self._scopes.append(scope)
        yield
        self._scopes.pop()
        self._scopes[-1].lines += scope.lines

    def _branch(
        self, condition: Value, if_true: str, if_false: str, *, then: str, note: str = ""
    ) -> None:
        self.emit(f"br {condition}, label %{if_true}, label %{if_false}{note}\n{then}:")

    def _jump(self, target: str, *, then: str) -> None:
        self.emit(f"br label %{target}\n{then}:")

    def _name(self) -> str:
        return f"%v{next(self._numbers)}"

    def _label(self) -> str:
        return f"b{next(self._numbers)}"
