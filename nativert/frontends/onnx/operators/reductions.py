"""Reductions and running totals."""

from __future__ import annotations

from collections.abc import Callable

from nativert import ops
from nativert.frontends.onnx.registry import onnx_op
from nativert.frontends.onnx.values import integers
from nativert.ir.dtypes import FLOAT64, INT64, identity, is_float, widened
from nativert.ir.graph import Array


def _mean(x: Array, axes: ops.Axes, keepdims: bool) -> Array:
    if is_float(x.dtype):
        return ops.mean(x, axes, keepdims)
    return ops.apply(
        "trunc_divide", ops.sum(ops.cast(x, INT64), axes, keepdims), ops.count(x, axes)
    )


_REDUCTIONS: dict[str, Callable[[Array, ops.Axes, bool], Array]] = {
    "ReduceSum": ops.sum,
    "ReduceProd": ops.prod,
    "ReduceMax": ops.max,
    "ReduceMin": ops.min,
    "ReduceMean": _mean,
    "ReduceL1": lambda x, *over: ops.sum(ops.absolute(x), *over),
    "ReduceSumSquare": lambda x, *over: ops.sum(x * x, *over),
}
_REAL_REDUCTIONS: dict[str, Callable[[Array, ops.Axes, bool], Array]] = {
    "ReduceL2": lambda x, *over: ops.sqrt(ops.sum(x * x, *over)),
    "ReduceLogSum": lambda x, *over: ops.log(ops.sum(x, *over)),
    "ReduceLogSumExp": ops.log_sum_exp,
}


@onnx_op(*_REDUCTIONS, *_REAL_REDUCTIONS)
def reduce(
    x: Array,
    axes: Array | tuple[int, ...] | None = None,
    *,
    op_type: str,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Array:
    chosen = () if axes is None else integers(axes)
    needs_floats = op_type in _REAL_REDUCTIONS and not is_float(x.dtype)
    wide = ops.cast(x, FLOAT64 if needs_floats else widened(x.dtype))
    function = (_REDUCTIONS | _REAL_REDUCTIONS)[op_type]
    result = function(wide, chosen if chosen or noop_with_empty_axes else None, bool(keepdims))
    return ops.cast(result, x.dtype)


@onnx_op("ArgMax", "ArgMin")
def arg_extreme(
    x: Array, *, op_type: str, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Array:
    operation = "maximum" if op_type == "ArgMax" else "minimum"
    return ops.arg_extreme(operation, x, axis, bool(keepdims), last=bool(select_last_index))


@onnx_op("CumSum", "CumProd")
def running(x: Array, axis: Array, *, op_type: str, exclusive: int = 0, reverse: int = 0) -> Array:
    operation = "add" if op_type == "CumSum" else "multiply"
    along = ops.one_axis(integers(axis)[0], x.ndim)
    x = ops.flip(x, along) if reverse else x
    if exclusive:
        widths = [(1, 0)] + [(0, 0)] * (x.ndim - along - 1)
        x = ops.narrow(ops.pad(x, widths, identity(operation, x.dtype)), along, 0, x.shape[along])
    totals = ops.scan(operation, x, along)
    return ops.flip(totals, along) if reverse else totals
