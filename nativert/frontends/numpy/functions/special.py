"""The functions of ``scipy.special`` that NumPy code for models often uses."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nativert import ops
from nativert.frontends.numpy.functions import ufuncs
from nativert.frontends.numpy.functions.elementwise import floating
from nativert.frontends.numpy.functions.table import implements
from nativert.frontends.numpy.symbolic import TABLE
from nativert.ir.graph import Array
from nativert.ops import Axes


def find(function: Any) -> Callable[..., Any] | None:
    """The translation of a SciPy function, if it has one. SciPy is never imported here."""
    name = getattr(function, "__name__", "")
    if getattr(sys.modules.get("scipy.special"), name, None) is not function:
        return None
    if isinstance(function, np.ufunc):
        return partial(ufuncs.apply, function)
    return TABLE.get(f"scipy.special.{name}")


@implements("scipy.special.logsumexp")
def _log_sum_exp(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return ops.log_sum_exp(floating(a), axis, keepdims)


def _along(function: Callable[[Array, Axes], Array], x: Array, axis: Axes = None) -> Array:
    return function(floating(x), axis)


implements("scipy.special.softmax")(partial(_along, ops.softmax))
implements("scipy.special.log_softmax")(partial(_along, ops.log_softmax))
