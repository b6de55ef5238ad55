"""Elementary functions of float32 and float64 values, to within a few units in the last place.

Float32 tanh and erf, which are built for speed, are within 7; the rest are within about 2.
A lane's result depends on that lane alone, so scalars and vectors of any width give the same bits.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from nativert.kernels.maths import exponentials, logarithms, powers, sigmoids, waves
from nativert.kernels.maths.libm import from_libm
from nativert.kernels.maths.powers import whole_power
from nativert_executor.native.values import Value

__all__ = ["FUNCTIONS", "from_libm", "whole_power"]

_LEFT_TO_LIBM = "tan arcsin arccos arctan arctan2 sinh cosh arcsinh arccosh arctanh cbrt hypot"

FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exp": exponentials.exp,
    "exp2": exponentials.exp2,
    "expm1": exponentials.expm1,
    "log": logarithms.log,
    "log2": logarithms.log2,
    "log10": logarithms.log10,
    "log1p": logarithms.log1p,
    "power": powers.power,
    "tanh": sigmoids.tanh,
    "erf": sigmoids.erf,
    "sin": waves.sin,
    "cos": waves.cos,
    **{name: partial(from_libm, name.replace("arc", "a")) for name in _LEFT_TO_LIBM.split()},
}
