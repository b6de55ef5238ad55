"""Ufuncs and Python's operators. NumPy itself chooses the dtypes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nativert import ops
from nativert.frontends.numpy import layouts
from nativert.frontends.numpy.conversion import checked, python_type, read
from nativert.frontends.numpy.functions.table import implements, require_cast, store
from nativert.frontends.numpy.recording import refuse
from nativert.frontends.numpy.symbolic import ARITHMETIC, TABLE
from nativert.frontends.numpy.tensor import Tensor
from nativert.ir.dtypes import BOOL, FLOAT64, INT64, DType, is_float
from nativert.ir.graph import Array
from nativert.ir.scalars import SCALARS


def _power(x: Array, exponent: Array) -> Array:
    if x.dtype.kind == "i":
        ops.check(ops.all(exponent >= 0), "integers to negative integer powers are not allowed")
    return ops.power(x, exponent)


def _log_add_exp(a: Array, b: Array) -> Array:
    gap = ops.where(ops.equal(a, b), 0, ops.absolute(a - b))  # equal infinities have no difference
    return ops.maximum(a, b) + ops.log1p(ops.exp(-gap))


def _ignoring_nan(choose: Callable[..., Array]) -> Callable[..., Array]:
    return lambda a, b: ops.where(ops.is_nan(a), b, ops.where(ops.is_nan(b), a, choose(a, b)))


def _logical(combine: Callable[..., Array]) -> Callable[..., Array]:
    return lambda a, b: combine(ops.cast(a, BOOL), ops.cast(b, BOOL))


def _rounding(name: str) -> Callable[..., Array]:
    return lambda x: ops.apply(name, x) if is_float(x.dtype) else x


def _modf(x: Array) -> tuple[Array, Array]:
    fraction = ops.where(ops.is_inf(x), 0, x - ops.trunc(x))
    return ops.apply("copysign", fraction, x), ops.trunc(x)


def _normal_cdf(x: Array) -> Array:
    return ops.cast(0.5 + 0.5 * ops.erf(ops.cast(x, FLOAT64) * math.sqrt(0.5)), x.dtype)


MATHS: dict[str, Callable[..., Any]] = {
    **{name: partial(ops.apply, name) for name in SCALARS},
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc")},
    "add": lambda a, b: a | b if a.dtype == BOOL else a + b,
    "multiply": lambda a, b: a & b if a.dtype == BOOL else a * b,
    "absolute": lambda x: x if x.dtype.kind in "bu" else ops.absolute(x),
    "fabs": ops.absolute,
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x if is_float(x.dtype) else ops.apply("trunc_divide", 1, x),
    "sign": ops.sign,
    "signbit": lambda x: ops.apply("copysign", 1, x) < 0,
    "heaviside": lambda x, at_zero: ops.where(ops.equal(x, 0), at_zero, ops.relu(ops.sign(x))),
    "power": _power,
    "float_power": ops.power,
    "ldexp": lambda x, n: ops.cast(x, FLOAT64) * ops.apply("exp2", ops.cast(n, FLOAT64)),
    "divmod": lambda a, b: (a // b, a % b),
    "modf": _modf,
    "logaddexp": _log_add_exp,
    "logaddexp2": lambda a, b: _log_add_exp(a * math.log(2), b * math.log(2)) / math.log(2),
    "fmax": _ignoring_nan(ops.maximum),
    "fmin": _ignoring_nan(ops.minimum),
    **dict.fromkeys(["deg2rad", "radians"], lambda x: x * (math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda x: x * (180 / math.pi)),
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "invert": operator.invert,
    "isnan": ops.is_nan,
    "isinf": ops.is_inf,
    "isfinite": ops.is_finite,
    "logical_not": ops.logical_not,
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "matmul": ops.matmul,
    "matvec": lambda a, v: ops.squeeze(ops.matmul(a, ops.unsqueeze(v, -1)), -1),
    "vecmat": lambda v, a: ops.squeeze(ops.matmul(ops.unsqueeze(v, -2), a), -2),
    "vecdot": partial(ops.einsum, "...i,...i->..."),
    # SciPy's, which are ufuncs too.
    "expit": ops.sigmoid,
    "logit": lambda x: ops.log(x / (1 - x)),
    "log_expit": lambda x: -ops.softplus(-x),
    "ndtr": _normal_cdf,
    "xlogy": lambda x, y: ops.where(ops.equal(x, 0) & ~ops.is_nan(y), 0, x * ops.log(y)),
}
"""By a ufunc's name: its maths, on operands of the dtypes that NumPy would cast them to."""

_COMPARISONS = {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}


def compute(
    ufunc: Any, *operands: Any, dtype: DType | None = None, casting: Any = "same_kind"
) -> Any:
    """A ufunc's result as an Array, or a tuple of them."""
    if ufunc.__name__ not in MATHS:
        refuse(f"the ufunc {ufunc.__name__} cannot be compiled")
    operands = tuple(x if python_type(x) in (int, float) else read(x) for x in operands)
    kinds = [python_type(x) or x.dtype for x in operands]
    if ufunc in _COMPARISONS and all(np.dtype(kind).kind in "iu" for kind in kinds):
        return _compare_integers(ufunc, *operands)
    signature = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    loop = ufunc.resolve_dtypes(
        (*kinds, *[None] * ufunc.nout), signature=signature, casting=casting
    )
    arrays = [read(x, checked(to)) for x, to in zip(operands, loop, strict=False)]
    result = MATHS[ufunc.__name__](*arrays)
    return result if ufunc.nout > 1 else ops.cast(result, loop[-1])


def _compare_integers(ufunc: Any, *operands: Any) -> Array:
    """Integers are compared exactly, even those that no one dtype can hold."""
    own = next((x.dtype for x in operands if isinstance(x, Array)), INT64)
    limits = np.iinfo(own)
    a, b = (
        read(x, own if type(x) is int and limits.min <= x <= limits.max else None) for x in operands
    )
    compare, dtype = MATHS[ufunc.__name__], np.result_type(a.dtype, b.dtype)
    if dtype != FLOAT64:
        return compare(ops.cast(a, dtype), ops.cast(b, dtype))  # type: ignore[no-any-return]
    is_negative, signs = (a < 0, (-1, 0)) if a.dtype.kind == "i" else (b < 0, (0, -1))
    unsigned = compare(ops.cast(a, np.uint64), ops.cast(b, np.uint64))
    return ops.where(is_negative, bool(ufunc(*signs)), unsigned)


def apply(
    ufunc: Any, *operands: Any, out: Any = None, where: Any = True, dtype: Any = None, **rest: Any
) -> Any:
    """A call of a ufunc."""
    casting = rest.pop("casting", "same_kind")
    if rest:
        refuse(f"{ufunc.__name__} cannot be compiled with the argument {next(iter(rest))!r}")
    if len(operands) < ufunc.nin:
        raise TypeError(f"{ufunc.__name__}() takes {ufunc.nin} arguments; got {len(operands)}")
    operands, outs = operands[: ufunc.nin], operands[ufunc.nin :]
    outs = outs or (out if isinstance(out, tuple) else (out,) * ufunc.nout)
    dtype = None if dtype is None else checked(dtype)
    results = compute(ufunc, *operands, dtype=dtype, casting=casting)
    finished = []
    for result, target in zip(results if ufunc.nout > 1 else [results], outs, strict=True):
        if where is not True:
            kept = ops.as_array(0, result.dtype) if target is None else read(target)
            require_cast(result.dtype, kept.dtype, casting)
            result = ops.where(read(where), ops.cast(result, kept.dtype), kept)
        if target is not None:
            finished.append(store(target, result, casting))
        elif ufunc.signature:
            finished.append(_product(result, operands))
        else:
            finished.append(elementwise(result, *operands))
    return finished[0] if ufunc.nout == 1 else tuple(finished)


def elementwise(result: Array, *operands: Any) -> Tensor:
    """A new array laid out like its operands, or a scalar."""
    known = [(x.layout, x.mutable.shape) for x in operands if isinstance(x, Tensor)]
    return Tensor.new(
        result, layouts.of_elementwise(result.shape, known), is_scalar=not result.ndim
    )


def _product(result: Array, operands: tuple[Any, ...]) -> Tensor:
    batched = [x.layout for x in operands if isinstance(x, Tensor) and x.ndim > 2]
    return Tensor.new(result, layouts.of_result(result.shape, batched), is_scalar=not result.ndim)


@implements(np.ufunc.outer)
def _outer(ufunc: Any, a: Array, b: Array) -> Any:
    return compute(ufunc, ops.reshape(a, a.shape + (1,) * b.ndim), b)


def _operator(ufunc: Any, *operands: Any) -> Any:
    """Python numbers give a Python number, and in arithmetic a bool is an int."""
    first, last = operands[0], operands[-1]
    if (
        ufunc is np.power
        and isinstance(first, Tensor)
        and not first.is_scalar
        and type(last) is int
        and last == 2
    ):
        return apply(np.square, first)
    if not all(map(python_type, operands)):
        return apply(ufunc, *operands)
    if ufunc not in (np.bitwise_and, np.bitwise_or, np.bitwise_xor):
        operands = tuple(read(x, INT64) if python_type(x) is bool else x for x in operands)
    if ufunc in (np.divide, np.floor_divide, np.remainder):
        ops.check(ops.not_equal(read(last), 0), "division by zero")
    if ufunc is np.power and type(last) is int and last < 0:
        operands = (first, float(last))
    return Tensor.weak(compute(ufunc, *operands))


def _in_place(ufunc: Any, target: Tensor, other: Any) -> Any:
    return apply(ufunc, target, other, out=target)


_OPERATORS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "invert": np.invert,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.abs,
}

TABLE.update(
    {
        f: partial(apply, f)
        for f in vars(np).values()
        if isinstance(f, np.ufunc) and f.__name__ in MATHS
    }
)
TABLE.update({getattr(operator, f"__{n}__"): partial(_operator, f) for n, f in _OPERATORS.items()})
TABLE.update(
    {getattr(operator, f"__i{n}__"): partial(_in_place, _OPERATORS[n]) for n in ARITHMETIC}
)
