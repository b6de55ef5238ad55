"""Elementary functions of float32 and float64 values, to within a few units in the last place.

Float32 tanh and erf, which are built for speed, are within 7, and tan is within 3. The rest are
within about 2, and fmod is exact. Only huge angles and huge quotients are left to the C library.
A lane's result depends on that lane alone, so scalars and vectors of any width give the same bits.
"""

from __future__ import annotations

from collections.abc import Callable

from nativert.kernels.maths import (
    angles,
    exponentials,
    hyperbolas,
    logarithms,
    powers,
    roots,
    sigmoids,
    waves,
)
from nativert.kernels.maths.powers import whole_power
from nativert.kernels.maths.remainders import fmod
from nativert_executor.native.values import Value

__all__ = ["FUNCTIONS", "fmod", "whole_power"]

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
    "tan": waves.tan,
    "arcsin": angles.arcsin,
    "arccos": angles.arccos,
    "arctan": angles.arctan,
    "arctan2": angles.arctan2,
    "sinh": hyperbolas.sinh,
    "cosh": hyperbolas.cosh,
    "arcsinh": hyperbolas.arcsinh,
    "arccosh": hyperbolas.arccosh,
    "arctanh": hyperbolas.arctanh,
    "cbrt": roots.cbrt,
    "hypot": roots.hypot,
}
