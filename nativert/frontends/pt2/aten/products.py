"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from string import ascii_lowercase

from nativert import ops
from nativert.frontends.pt2.aten.promotion import operand
from nativert.frontends.pt2.aten.registry import PROMOTED, WIDENED, aten
from nativert.ir import primitives, sizes
from nativert.ir.dtypes import DType
from nativert.ir.graph import Array, Operand
from nativert.ir.tracing import located, specialise
from nativert_executor.errors import UnsupportedError


@aten("linear", PROMOTED)
def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    return ops.linear(x, weight, bias)


@aten("matmul linalg_matmul vdot", PROMOTED)
def matmul(x: Array, other: Array) -> Array:
    return ops.matmul(x, other)


@aten("mm.default bmm.default", PROMOTED)
def mm(x: Array, mat2: Array) -> Array:
    return ops.matmul(x, mat2)


@aten("_int_mm")
def int_mm(x: Array, mat2: Array, *, dtype: DType) -> Array:
    return ops.matmul(x, mat2, dtype)


@aten("_grouped_mm")
def grouped_mm(
    x: Array,
    mat2: Array,
    offs: Array | None = None,
    bias: None = None,
    out_dtype: DType | None = None,
) -> Array:
    """A mixture of experts: the rows up to each offset are multiplied by a matrix of their own."""
    if offs is None:
        return ops.matmul(x, mat2)
    if (x.ndim, mat2.ndim) != (2, 3):
        raise UnsupportedError(located("only rows can be grouped, against a stack of matrices"))
    ends = ops.concat([ops.full([1], 0, offs.dtype), offs], 0)
    counts = ops.slice_axis(ends, 0, 1, None) - ops.slice_axis(ends, 0, 0, -1)
    ops.check(ops.all(counts >= 0) & ops.all(offs <= x.shape[0]), "the offsets do not fit the rows")
    lengths = [ops.measure(ops.select(counts, 0, i)) for i in range(specialise(offs.size))]
    parts = [ops.narrow(x, 0, sizes.total(lengths[:i]), n) for i, n in enumerate(lengths)]
    joined = ops.concat([ops.matmul(y, ops.select(mat2, 0, i)) for i, y in enumerate(parts)], 0)
    shape = x.shape[0], mat2.shape[2]
    return primitives.pad(joined, operand(0, joined.dtype), before=(0, 0), shape=shape)


@aten("transformers::grouped_mm_fallback")
def grouped_mm_fallback(x: Array, weight: Array, offs: Array) -> Array:
    return grouped_mm(x, weight, offs)


@aten("mv", PROMOTED)
def mv(x: Array, vec: Array) -> Array:
    return ops.matmul(x, vec)


@aten("dot", PROMOTED)
def dot(x: Array, tensor: Array) -> Array:
    return ops.matmul(x, tensor)


@aten("outer ger", PROMOTED)
def outer(x: Array, vec2: Array) -> Array:
    return ops.unsqueeze(x, 1) * vec2


@aten("addmm.default addmm.out", PROMOTED)
def addmm(x: Array, mat1: Array, mat2: Array, beta: Operand = 1, alpha: Operand = 1) -> Array:
    product = ops.matmul(mat1, mat2) * alpha
    # With a beta of 0 even NaN in the first operand is ignored.
    return product if beta == 0 else product + x * beta


@aten("baddbmm.default", PROMOTED)
def baddbmm(x: Array, batch1: Array, batch2: Array, beta: Operand = 1, alpha: Operand = 1) -> Array:
    return addmm(x, batch1, batch2, beta, alpha)


@aten("addmv", PROMOTED)
def addmv(x: Array, mat: Array, vec: Array, beta: Operand = 1, alpha: Operand = 1) -> Array:
    return addmm(x, mat, vec, beta, alpha)


@aten("einsum", PROMOTED)
def einsum(equation: str, tensors: Sequence[Array], path: Sequence[int] | None = None) -> Array:
    return ops.einsum(equation, *tensors)


@aten("bilinear", PROMOTED)
def bilinear(input1: Array, input2: Array, weight: Array, bias: Array | None = None) -> Array:
    product = ops.einsum("...i,oij,...j->...o", input1, weight, input2)
    return product if bias is None else product + bias


@aten("_trilinear", PROMOTED)
def trilinear(
    i1: Array,
    i2: Array,
    i3: Array,
    expand1: list[int],
    expand2: list[int],
    expand3: list[int],
    sumdim: list[int],
    unroll_dim: int = 1,
) -> Array:
    letters = ascii_lowercase[: i1.ndim + len(expand1)]
    a, b, c, result = (
        "".join(letter for axis, letter in enumerate(letters) if axis not in absent)
        for absent in (expand1, expand2, expand3, sumdim)
    )
    return ops.einsum(f"{a},{b},{c}->{result}", i1, i2, i3)


@aten("tensordot", PROMOTED)
def tensordot(x: Array, other: Array, dims_self: list[int], dims_other: list[int]) -> Array:
    count, kept = len(dims_self), x.ndim - len(dims_self)
    a = ops.move_axes(x, dims_self, range(kept, x.ndim))
    b = ops.move_axes(other, dims_other, range(count))
    rows, columns = a.shape[:kept], b.shape[count:]
    shared = ops.broadcast_shapes(a.shape[kept:], b.shape[:count])
    a, b = ops.broadcast_to(a, rows + shared), ops.broadcast_to(b, shared + columns)
    depth = sizes.product(shared)
    a, b = ops.reshape(a, [*rows, depth]), ops.reshape(b, [depth, sizes.product(columns)])
    return ops.reshape(ops.matmul(a, b), rows + columns)


@aten("cross", WIDENED)
def cross(x: Array, other: Array, dim: int | None = None) -> Array:
    return linalg_cross(x, other, x.shape.index(3) if dim is None else dim)


@aten("linalg_cross", WIDENED)
def linalg_cross(x: Array, other: Array, dim: int = -1) -> Array:
    (a, b, c), (d, e, f) = (ops.split(y, [1, 1, 1], dim) for y in (x, other))
    return ops.concat([b * f - c * e, c * d - a * f, a * e - b * d], dim)
