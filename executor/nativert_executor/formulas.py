"""Compiles a Program's formulas into one Python function."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

from nativert_executor.errors import ModelError
from nativert_executor.program import Formula

Tree: TypeAlias = "Formula | list[Any]"
"""A formula, or a list of trees."""

_ARITHMETIC = {"+": ast.Add(), "*": ast.Mult(), "//": ast.FloorDiv()}
_COMPARISONS = {"==": ast.Eq(), "!=": ast.NotEq(), "<=": ast.LtE()}
_CHOICES = {"min": ast.Lt(), "max": ast.Gt()}
_OPERATORS = {*_ARITHMETIC, *_COMPARISONS, *_CHOICES}
# Each node gets this as it is made, since `ast.fix_missing_locations` would take most of the time.
_AT: dict[str, Any] = {"lineno": 1, "col_offset": 0}
_LOAD, _STORE = ast.Load(), ast.Store()


def at_least_zero(formula: Formula) -> Formula:
    return max(formula, 0) if isinstance(formula, int) else ("max", formula, 0)


def compile_formulas(tree: list[Any], symbol_count: int) -> Callable[..., Any]:
    """A function from the symbols' values to the tree's, with a tuple for each list."""
    writer = _Writer(symbol_count)
    result = writer.write(tree)
    module = ast.parse("def evaluate(): pass")
    function = module.body[0]
    assert isinstance(function, ast.FunctionDef)
    function.args.args = [ast.arg(f"s{index}", **_AT) for index in range(symbol_count)]
    function.body = [*writer.statements, ast.Return(result, **_AT)]
    names: dict[str, Callable[..., Any]] = {}
    exec(compile(module, "<formulas>", "exec"), {}, names)
    return names["evaluate"]


class _Writer:
    """Gives each distinct subexpression one local variable."""

    def __init__(self, symbol_count: int) -> None:
        self.statements: list[ast.stmt] = []
        self._known: dict[Formula, ast.expr] = {
            ("symbol", index): ast.Name(f"s{index}", _LOAD, **_AT) for index in range(symbol_count)
        }

    def write(self, tree: Tree) -> ast.expr:
        if isinstance(tree, list):
            return ast.Tuple([self.write(item) for item in tree], _LOAD, **_AT)
        if not isinstance(tree, tuple):
            return ast.Constant(int(tree), **_AT)
        known = self._known.get(tree)
        if known is None:
            operator, *operands = tree
            if operator not in _OPERATORS:
                raise ModelError(f"the Program has a formula that means nothing: {tree!r}")
            if operator == "//":
                operands[1] = ("max", operands[1], 1)
            terms = [self.write(operand) for operand in operands] or [self.write(operator == "*")]
            known = self._known[tree] = reduce(lambda a, b: self._apply(operator, a, b), terms)
        return known

    def _apply(self, operator: str, a: ast.expr, b: ast.expr) -> ast.expr:
        value: ast.expr
        if operator in _ARITHMETIC:
            value = ast.BinOp(a, _ARITHMETIC[operator], b, **_AT)
        elif operator in _CHOICES:
            value = ast.IfExp(ast.Compare(a, [_CHOICES[operator]], [b], **_AT), a, b, **_AT)
        else:
            holds = ast.Compare(a, [_COMPARISONS[operator]], [b], **_AT)
            value = ast.IfExp(holds, self.write(1), self.write(0), **_AT)
        name = f"v{len(self.statements)}"
        self.statements.append(ast.Assign([ast.Name(name, _STORE, **_AT)], value, **_AT))
        return ast.Name(name, _LOAD, **_AT)
