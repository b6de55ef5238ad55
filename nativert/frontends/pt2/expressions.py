"""The formulas in an archive: sizes in sympy's notation, and guards in Python's.

Text is parsed into a syntax tree and interpreted over a fixed table of arithmetic. It is never run.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from nativert.frontends.pt2.numbers import OPERATORS, Number, operator_named
from nativert_executor.errors import ModelError, UnsupportedError

Path: TypeAlias = tuple[Any, ...]
"""A variable and the steps taken from it: ``L['x'].size()[0]`` is ``("L", "x", "size", 0)``."""

_LONGEST = 20_000

_SYNTAX: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Pow: "pow",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.And: "and_",
    ast.Or: "or_",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Not: "not",
}
_SYMPY = {
    "Add": "add",
    "Mul": "mul",
    "Max": "max",
    "Min": "min",
    "Abs": "abs",
    "Where": "ite",
    "Pow": "pow",
    "PowByNatural": "pow",
    "FloatPow": "pow",
    "OpaqueUnaryFn_sqrt": "sqrt",
    "FloorDiv": "floordiv",
    "CleanDiv": "floordiv",
    "Mod": "mod",
    "PythonMod": "mod",
    "Rational": "truediv",
    "IntTrueDiv": "truediv",
    "FloatTrueDiv": "truediv",
    "Integer": "pos",
    "Identity": "pos",
    "ToFloat": "float",
    "TruncToInt": "trunc",
    "FloorToInt": "floor",
    "CeilToInt": "ceil",
    "ceiling": "ceil",
    "RoundToInt": "round",
}
_CONSTANTS: dict[Path, float] = {("inf",): math.inf, ("math", "inf"): math.inf}


@dataclass(frozen=True)
class Expression:
    """A formula, and the value that it had when the model was exported, if it had one."""

    text: str
    hint: Any = None

    @cached_property
    def _tree(self) -> ast.expr:
        try:
            if len(self.text) <= _LONGEST:
                return ast.parse(self.text, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            pass
        raise ModelError(f"the model has a formula that cannot be read: {self.text[:200]!r}")

    @cached_property
    def variables(self) -> frozenset[Path]:
        """What the formula depends on. It is refused here if it is anything but arithmetic."""
        found: set[Path] = set()
        self._value(self._tree, found.add, lambda *_: None)
        return frozenset(found)

    @cached_property
    def symbol(self) -> str | None:
        """The symbol that the formula consists of, if it is nothing more."""
        path = None if self.text.isdigit() else _path(self._tree)
        return path[0] if path and len(path) == 1 else None

    def evaluate(self, value_of: Callable[[Path], Number]) -> Number:
        return self._value(self._tree, value_of, lambda rule, *operands: rule(*operands))  # type: ignore[no-any-return]

    def _value(
        self, node: ast.expr, value_of: Callable[[Path], Any], apply: Callable[..., Any]
    ) -> Any:
        def call(rule: Callable[..., Any], *operands: ast.expr) -> Any:
            return apply(rule, *(self._value(operand, value_of, apply) for operand in operands))

        if (path := _path(node)) is not None:
            return _CONSTANTS[path] if path in _CONSTANTS else value_of(path)
        match node:
            case ast.Constant(int() | float() as value):
                return value
            case ast.Call(ast.Name("Float"), [ast.Constant(str(digits))]):
                return float(digits)
            case ast.UnaryOp(op, operand) if type(op) in _SYNTAX:
                return call(OPERATORS[_SYNTAX[type(op)]], operand)
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in _SYNTAX:
                return call(OPERATORS[_SYNTAX[type(op)]], a, b)
            case ast.BoolOp(op, operands):
                return call(OPERATORS[_SYNTAX[type(op)]], *operands)
            case ast.Compare(a, signs, rest) if all(type(op) in _SYNTAX for op in signs):
                values = [self._value(operand, value_of, apply) for operand in (a, *rest)]
                rules = (OPERATORS[_SYNTAX[type(op)]] for op in signs)
                return apply(OPERATORS["and_"], *map(apply, rules, values, values[1:]))
            case ast.IfExp(test, if_true, if_false):
                return call(OPERATORS["ite"], test, if_true, if_false)
            case ast.Call(function, operands, []) if operands:
                name = ast.unparse(function)
                if rule := operator_named(_SYMPY.get(name, name)):
                    return call(rule, *operands)
        raise UnsupportedError(
            f"the model's formula {self.text!r} uses {ast.unparse(node)!r}, "
            "which is not arithmetic on sizes"
        )


def _path(node: ast.expr) -> Path | None:
    match node:
        case ast.Name(name) | ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return (name,)
        case ast.Attribute(inner, step) | ast.Subscript(inner, ast.Constant(step)):
            start = _path(inner)
            return start and (*start, step)
        case ast.Call(ast.Attribute(_, "size" | "stride" | "storage_offset") as method, [], []):
            return _path(method)
    return None
