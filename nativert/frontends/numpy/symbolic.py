"""The table of functions that can be traced, and the base of the values that call into it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from nativert.frontends.numpy.recording import is_asked_by_user, recording, refuse, user_line
from nativert.ir import tracing
from nativert_executor.errors import Error

TABLE: dict[Any, Callable[..., Any]] = {}
"""By NumPy function, ufunc or Python operator: what builds its graph."""

ARITHMETIC = "add sub mul truediv floordiv mod pow lshift rshift and or xor matmul".split()  # noqa: SIM905
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]
UNARY = ["neg", "pos", "abs", "invert"]


def name_of(function: Any) -> str:
    module = getattr(function, "__module__", None) or ""
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", "an object")
    prefix = module.replace("numpy", "np", 1).lstrip("_").removeprefix("builtins")
    return f"{prefix}.{name}" if prefix else str(name)


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Traces a call. Its nodes and its errors carry its name and the user's line."""
    if function not in TABLE:
        refuse(f"{name_of(function)} cannot be compiled")
    return traced(name_of(function), TABLE[function], *args, **kwargs)


def traced(name: str, build: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs ``build`` on behalf of the user's call of ``name``."""
    state = recording()
    try:
        with tracing.origin(f"{name} at {user_line()}"):
            return build(*args, **kwargs)
    except Error as error:
        state.failure = state.failure or error
        raise


class Symbolic:
    """Stands for an array or a number. Python's operators and NumPy's protocols are traced."""

    def operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Applies a Python operator to operands of which this is one."""
        return call(function, *operands)

    def concrete(self) -> Any:
        """The real value, under a guard. It is refused if it depends on an array's data."""
        raise NotImplementedError

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return call(type, self) if is_asked_by_user() else type(self)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method == "__call__":
            return call(ufunc, *operands, **options)
        return call(getattr(type(ufunc), method), ufunc, *operands, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    def __bool__(self) -> bool:
        return bool(self.concrete())

    def __index__(self) -> int:
        return operator.index(self.concrete())

    def __int__(self) -> int:
        return int(self.concrete())

    def __float__(self) -> float:
        return float(self.concrete())

    def __hash__(self) -> int:
        return hash(self.concrete())

    def __str__(self) -> str:
        return str(self.concrete())

    def __format__(self, form: str) -> str:
        return format(self.concrete(), form)

    def __round__(self, digits: int | None = None) -> Any:
        return self.operate(round, self, *([] if digits is None else [digits]))

    def __divmod__(self, other: Any) -> Any:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self


def _install(name: str) -> None:
    function = getattr(operator, f"__{name}__")
    setattr(Symbolic, f"__{name}__", lambda self, *other: self.operate(function, self, *other))
    if name in ARITHMETIC:
        setattr(Symbolic, f"__r{name}__", lambda self, other: self.operate(function, other, self))


for _name in (*ARITHMETIC, *COMPARISONS, *UNARY):
    _install(_name)
