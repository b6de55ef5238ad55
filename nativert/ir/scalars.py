"""The scalar operations that the ``map`` primitive applies. Names and meanings are NumPy's."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nativert.ir import sizes
from nativert.ir.dtypes import Data
from nativert.ir.sizes import Size


@dataclass(frozen=True)
class Scalar:
    """``kinds`` lists what it accepts: ``b`` bool, ``i`` integers, ``f`` floats.

    ``cost`` is roughly its instructions for one vector. ``on_sizes`` applies it to symbolic
    integers, and gives None where it cannot.
    """

    compute: Callable[..., Any]
    kinds: str
    cost: int = 1
    gives_bool: bool = False
    on_sizes: Callable[..., Size | None] | None = None


def _erf(x: Data) -> Data:
    return np.vectorize(math.erf, [np.float64])(x.astype(np.float64))  # type: ignore[no-any-return]


def _trunc_divide(a: Data, b: Data) -> Any:
    return np.floor_divide(a - np.fmod(a, b), b)


def _power(a: Data, b: Data) -> Data:
    """An integer to a negative power is truncated, where NumPy would refuse."""
    if a.dtype.kind != "i":
        return np.power(a, b)
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.where(b < 0, b & 1, b)))


def _when_positive(function: Callable[[Size, Size], Size]) -> Callable[..., Size | None]:
    return lambda a, b: function(a, b) if sizes.known(b > 0) else None


def _when_natural(function: Callable[[Size, Size], Size]) -> Callable[..., Size | None]:
    return lambda a, b: function(a, b) if sizes.known(a >= 0) and sizes.known(b > 0) else None


def _comparison(name: str, on_sizes: Callable[..., Size]) -> tuple[str, Scalar]:
    return name, Scalar(getattr(np, name), "bif", gives_bool=True, on_sizes=on_sizes)


def _bitwise(name: str, on_bits: Callable[..., Size]) -> tuple[str, Scalar]:
    def on_sizes(*operands: Size) -> Size | None:
        in_range = all(low >= 0 and high <= 1 for low, high in map(sizes.bounds, operands))
        return on_bits(*operands) if in_range else None

    return name, Scalar(getattr(np, name), "bi", on_sizes=on_sizes)


_TRANSCENDENTAL_BY_COST = {
    20: "exp exp2 expm1 log log2 log10 log1p tanh sin cos",
    25: "tan arcsin arccos arctan hypot",
    30: "arctan2 sinh cosh cbrt",
    45: "arcsinh arccosh arctanh",
}

SCALARS: dict[str, Scalar] = dict(
    [
        ("add", Scalar(np.add, "if", on_sizes=lambda a, b: a + b)),
        ("subtract", Scalar(np.subtract, "if", on_sizes=lambda a, b: a - b)),
        ("multiply", Scalar(np.multiply, "if", on_sizes=lambda a, b: a * b)),
        ("negative", Scalar(np.negative, "if", on_sizes=lambda a: -a)),
        ("absolute", Scalar(np.absolute, "if", on_sizes=lambda a: sizes.maximum(a, -a))),
        ("maximum", Scalar(np.maximum, "bif", on_sizes=sizes.maximum)),
        ("minimum", Scalar(np.minimum, "bif", on_sizes=sizes.minimum)),
        ("divide", Scalar(np.divide, "f", 6)),
        # Integer division by zero gives 0, and the least integer over -1 gives itself.
        (
            "floor_divide",
            Scalar(np.floor_divide, "if", 40, False, _when_positive(lambda a, b: a // b)),
        ),
        ("remainder", Scalar(np.remainder, "if", 40, False, _when_positive(lambda a, b: a % b))),
        ("trunc_divide", Scalar(_trunc_divide, "i", 40, False, _when_natural(lambda a, b: a // b))),
        ("fmod", Scalar(np.fmod, "if", 40, False, _when_natural(lambda a, b: a % b))),
        ("power", Scalar(_power, "if", 60)),
        ("sqrt", Scalar(np.sqrt, "f", 8)),
        ("erf", Scalar(_erf, "f", 20)),
        *(
            (name, Scalar(getattr(np, name), "f", cost))
            for cost, names in _TRANSCENDENTAL_BY_COST.items()
            for name in names.split()
        ),
        *((name, Scalar(getattr(np, name), "f")) for name in ("floor", "ceil", "rint", "trunc")),
        ("copysign", Scalar(np.copysign, "f")),
        _bitwise("bitwise_and", sizes.minimum),
        _bitwise("bitwise_or", sizes.maximum),
        _bitwise("bitwise_xor", lambda a, b: 1 - sizes.equal(a, b)),
        # A shift by the type's width or more, or by a negative amount, shifts every bit out.
        ("left_shift", Scalar(np.left_shift, "i")),
        ("right_shift", Scalar(np.right_shift, "i")),
        _comparison("equal", sizes.equal),
        _comparison("not_equal", lambda a, b: 1 - sizes.equal(a, b)),
        _comparison("less", lambda a, b: sizes.at_most(a + 1, b)),
        _comparison("less_equal", sizes.at_most),
        ("where", Scalar(np.where, "bif", on_sizes=sizes.select)),
    ]
)
