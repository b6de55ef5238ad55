"""The moves that random graphs are made of. Each takes an array, and gives another.

Floats hold whole numbers throughout, so that any order of summing gives the same result.
"""

import math
from itertools import pairwise

import ml_dtypes
import numpy as np

from nativert import ops
from nativert.ir import primitives, sizes
from nativert.ir.dtypes import is_float
from nativert.ir.scalars import SCALARS
from nativert.ops import padding
from tests.native import weight

NAMES = "bool int8 uint8 int16 uint16 int32 uint32 int64 int64 uint64 float16 float64"
DTYPES = [*map(np.dtype, [*NAMES.split(), ml_dtypes.bfloat16, *["float32"] * 14])]
LENGTHS = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 32, 33, 64, 70]
COMBINERS = ["add", "add", "maximum", "minimum", "multiply"]
UNARY = ["negative", "absolute", "floor", "ceil", "rint", "trunc"]
INEXACT = ["tanh", "erf", "sin", "arctan", "arcsinh", "cbrt"]
BINARY = [
    "add",
    "add",
    "add",
    "subtract",
    "subtract",
    "multiply",
    "multiply",
    "maximum",
    "minimum",
    "floor_divide",
    "remainder",
    "trunc_divide",
    "fmod",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "left_shift",
    "right_shift",
    "equal",
    "not_equal",
    "less",
    "less_equal",
]
MOVES = []


def move(share):
    return lambda function: MOVES.extend([function] * share) or function


def whole_numbers(rng, shape, dtype, most=3):
    values = np.random.default_rng(rng.getrandbits(32)).integers(-most, most + 1, shape)
    return np.asarray(values > 0 if dtype == np.bool_ else values).astype(dtype)


def new_weight(rng, shape, dtype, most=3):
    return weight(whole_numbers(rng, shape, dtype, most))


def fitted(rng, x, shape, dtype):
    """Some array of that shape and type, made from ``x``."""
    x, shape = ops.cast(x, dtype), tuple(shape)
    if x.shape == shape:
        return x
    if x.size == sizes.product(shape):
        return primitives.reshape(x, shape=shape)
    if x.ndim <= len(shape) and all(
        m in (1, n) for m, n in zip(x.shape[::-1], shape[::-1], strict=False)
    ):
        return ops.broadcast_to(x, shape)
    if x.ndim == len(shape) and rng.random() < 0.6:
        kept, zeros = tuple(map(sizes.minimum, x.shape, shape)), (0,) * x.ndim
        x = primitives.slice_(x, starts=zeros, steps=(1,) * x.ndim, shape=kept)
        return primitives.pad(x, ops.constant(1, dtype), before=zeros, shape=shape)
    flat = ops.pad(ops.flatten(x), [(0, 0 if sizes.known(x.size > 0) else 1)])
    places = primitives.reshape(ops.iota(sizes.product(shape)), shape=shape)
    return ops.gather(flat, [places % flat.size])


def partner(rng, pool, shape, dtype):
    """A second operand: one of the pool, a weight, or something that broadcasts."""
    other, choice = rng.choice(pool), rng.random()
    if choice < 0.2 and all(isinstance(n, int) for n in shape):
        return new_weight(rng, shape, dtype)
    if choice < 0.7:
        other = next((x for x in rng.sample(pool, len(pool)) if x.shape == tuple(shape)), other)
    return fitted(rng, other, shape, dtype)


def some_axes(rng, x):
    return [axis for axis in range(x.ndim) if rng.random() < 0.4] or [rng.randrange(x.ndim)]


def some_length(rng, pool):
    return rng.choice([*rng.choice(pool).shape, rng.choice(LENGTHS)])


def with_rank(x, rank):
    return ops.reshape(x, (1,) * (rank - x.ndim) + x.shape)


def numeric(x):
    return ops.cast(x, "int32") if x.dtype == np.bool_ else x


@move(10)
def binary(rng, x, pool):
    kind = "f" if is_float(x.dtype) else "b" if x.dtype == np.bool_ else "i"
    name = rng.choice([name for name in BINARY if kind in SCALARS[name].kinds])
    shape = [1 if rng.random() < 0.15 else n for n in x.shape]
    other = rng.randint(1, 3) if rng.random() < 0.2 else partner(rng, pool, shape, x.dtype)
    result = ops.apply(name, *rng.sample([x, other], 2))
    return ops.cast(result, x.dtype) if rng.random() < 0.8 else result


@move(2)
def unary(rng, x, pool):
    if not is_float(x.dtype):
        return ops.apply(rng.choice(UNARY[:2]), numeric(x))
    if x.dtype.itemsize < 4 or rng.random() < 0.4:
        return ops.apply(rng.choice(UNARY), x)
    return ops.apply("floor", ops.apply(rng.choice(INEXACT), x) * 3.3 + 0.137)


@move(1)
def where(rng, x, pool):
    return ops.where(
        partner(rng, pool, x.shape, np.dtype(bool)), x, partner(rng, pool, x.shape, x.dtype)
    )


@move(2)
def cast(rng, x, pool):
    if rng.random() < 0.2 and not is_float(x.dtype):
        return primitives.bitcast(x, dtype=np.dtype(f"{rng.choice('iu')}{x.dtype.itemsize}"))
    return ops.cast(x, rng.choice(DTYPES))


@move(1)
def source(rng, x, pool):
    shape, choice = [some_length(rng, pool) for _ in range(rng.randint(0, 2))], rng.random()
    if choice < 0.4:
        return ops.positions(x.shape, rng.randrange(x.ndim)) * rng.randint(-2, 3) + rng.choice(
            x.shape
        )
    if choice < 0.55:
        return ops.constant([*x.shape, 2])
    return (
        ops.full(shape, 2, x.dtype)
        if choice < 0.7
        else new_weight(rng, tuple(map(sizes.estimate, shape)), x.dtype)
    )


@move(4)
def transpose(rng, x, pool):
    return ops.transpose(x, rng.sample(range(x.ndim), x.ndim))


@move(4)
def reshape(rng, x, pool):
    factors = []
    for length in x.shape:
        part = rng.choice([2, 2, 3, 4, some_length(rng, pool)])
        rest = sizes.divide_exactly(length, part)
        factors += [length] if rest is None or not sizes.known(rest >= 0) else [rest, part]
    if rng.random() < 0.3:
        rng.shuffle(factors)
    cuts = [0, *sorted(rng.randint(0, len(factors)) for _ in range(rng.randint(0, 3))), None]
    shape = tuple(sizes.product(factors[a:b]) for a, b in pairwise(cuts))
    return primitives.reshape(x, shape=shape)


@move(1)
def broadcast(rng, x, pool):
    axis = rng.randint(0, x.ndim)
    x = ops.unsqueeze(x, axis)
    return ops.broadcast_to(x, ops.with_length(x.shape, axis, some_length(rng, pool)))


@move(4)
def slice_(rng, x, pool):
    axis = rng.randrange(x.ndim)
    half = x.shape[axis] // 2
    start, stop = rng.choice([None, None, 1, 2, half]), rng.choice([None, None, -1, half + 1, 3])
    step = rng.choice([1, 1, 1, 1, 2, 3, 9, -1, -1, -2])
    return ops.slice_axis(x, axis, *((start, stop) if step > 0 else (stop, start)), step)


@move(2)
def shifted(rng, x, pool):
    """Each element with a neighbour: what in-place reuse and grouping by rows must not miss."""
    axis, x = rng.randrange(x.ndim), numeric(x)
    widths = [rng.choice([(1, -1), (-1, 1)]) if i == axis else (0, 0) for i in range(x.ndim)]
    turned = primitives.reshape(ops.transpose(x), shape=x.shape)
    return x + rng.choice([ops.pad(x, widths), ops.flip(x, axis), turned])


@move(2)
def windows(rng, x, pool):
    rank = rng.randint(1, min(x.ndim, 2))
    window, strides, gaps = ([rng.randint(1, most) for _ in range(rank)] for most in (3, 3, 2))
    y = ops.windows(
        ops.pad(x, [(k * d // 2, k * d // 2) for k, d in zip(window, gaps, strict=True)]),
        window,
        strides,
        gaps,
    )
    operation = "maximum" if x.dtype == np.bool_ else rng.choice(COMBINERS[:4])
    return y if rng.random() < 0.3 else ops.reduce(operation, y, range(x.ndim, y.ndim))


@move(3)
def pad(rng, x, pool):
    widths = [tuple(rng.choice([0, 0, 0, 1, 2, -1, n // 2]) for _ in "ab") for n in x.shape]
    return ops.pad(
        x, widths, partner(rng, pool, (), x.dtype) if rng.random() < 0.2 else rng.randint(0, 1)
    )


@move(1)
def extend(rng, x, pool):
    widths = [tuple(rng.choice([0, 0, 1, 3, n // 2]) * (n > 0) for _ in "ab") for n in x.shape]
    return padding.extend(x, widths, rng.choice(padding.MODES))


@move(4)
def concat(rng, x, pool):
    axis, parts = rng.randrange(x.ndim), [x]
    for _ in range(rng.randint(1, 3)):
        shape = ops.with_length(x.shape, axis, rng.choice([x.shape[axis], some_length(rng, pool)]))
        parts.insert(rng.randint(0, len(parts)), partner(rng, pool, shape, x.dtype))
    return ops.concat(parts, axis)


@move(1)
def splice(rng, x, pool):
    """Puts an array that was made earlier into another, at a place that depends on data."""
    axis = rng.randrange(x.ndim)
    length, other = x.shape[axis], partner(rng, pool, x.shape, x.dtype)
    (place,) = ops.as_sizes(ops.sum(ops.cast(rng.choice(pool) > 0, "int64")) % (length + 1))
    around = ops.narrow(other, axis, 0, place), ops.narrow(other, axis, place, length - place)
    return ops.concat([around[0], x, around[1]], axis)


def indices(rng, x, pool):
    """For the first axes of ``x``. A few are out of range."""
    shape, result = [some_length(rng, pool) for _ in range(rng.randint(0, 2))], []
    for length in x.shape[: rng.randint(1, x.ndim)]:
        index = partner(rng, pool, shape, np.dtype("int64"))
        if shape and rng.random() < 0.6:
            steps = ops.positions(shape, rng.randrange(len(shape)))
            index = steps * rng.randint(-2, 3) // rng.randint(1, 3) + rng.choice([0, 1, index])
        if rng.random() < 0.97:
            index = index % length - rng.choice([0, 0, length])
        result.append(ops.cast(index, rng.choice(["int64", "int64", "int32"])))
    return result


@move(3)
def gather(rng, x, pool):
    if rng.random() < 0.5:
        return ops.gather(x, indices(rng, x, pool))
    axis = rng.randrange(x.ndim)
    return ops.take(x, indices(rng, ops.move_axes(x, axis, 0), pool)[0], axis)


@move(2)
def scatter(rng, x, pool):
    places, x = ops.broadcast_arrays(*indices(rng, x, pool)), numeric(x)
    updates = partner(rng, pool, places[0].shape + x.shape[len(places) :], x.dtype)
    return ops.scatter(x, places, updates, rng.choice([None, None, *COMBINERS[:4]]))


@move(5)
def reduce(rng, x, pool):
    operation, choice = rng.choice(COMBINERS), rng.random()
    x = x if operation in ("maximum", "minimum") else numeric(x)
    y = ops.reduce(operation, x, some_axes(rng, x), keepdims=choice < 0.7)
    return ops.apply(rng.choice(["subtract", "maximum"]), x, y) if choice < 0.45 else y


@move(2)
def scan(rng, x, pool):
    return ops.scan(rng.choice(COMBINERS), numeric(x), rng.randrange(x.ndim))


@move(2)
def sort(rng, x, pool):
    axis, backwards, choice = rng.randrange(x.ndim), rng.random() < 0.5, rng.random()
    if choice < 0.25:
        return ops.argmax(x, axis, backwards)
    count = sizes.minimum(x.shape[axis], rng.choice([1, 3, 20, x.shape[axis]]))
    if choice > 0.8:
        return ops.narrow(ops.sort(x, axis, descending=backwards), axis, 0, count)
    return ops.top_k(x, count, axis, largest=backwards)[choice < 0.6]


def factor_types(rng, x):
    """The type of the second factor, and that of the sums."""
    if x.dtype.name in ("int8", "uint8"):
        return np.dtype(rng.choice(["int8", "uint8"])), "int32"
    return x.dtype, None


@move(5)
def matmul(rng, x, pool):
    x, columns = with_rank(x, 2), some_length(rng, pool)
    batch = [rng.choice([1, n]) for n in x.shape[:-2]] if rng.random() < 0.5 else []
    dtype, sums = factor_types(rng, x)
    if rng.random() < 0.3:
        other = ops.swap_axes(partner(rng, pool, (*batch, columns, x.shape[-1]), dtype), -1, -2)
    else:
        other = partner(rng, pool, (*batch, x.shape[-1], columns), dtype)
    if rng.random() < 0.2:
        return ops.matmul(ops.swap_axes(other, -1, -2), ops.swap_axes(x, -1, -2), sums)
    return ops.matmul(x, other, sums)


@move(4)
def convolve(rng, x, pool):
    x, is_wide = with_rank(x, rng.choice([3, 4])), rng.random() < 0.3
    rank, channels = x.ndim - 2, sizes.estimate(x.shape[1], 4)
    groups = rng.choice([1, 1, channels or 1, math.gcd(channels, 2)])
    outputs = groups * rng.choice([1, 2, 3, 8, 20] if groups > 1 else LENGTHS)
    window, strides, gaps = (
        [rng.choice(c) for _ in range(rank)] for c in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 2])
    )
    if is_wide:  # for Winograd's method
        groups, strides, window = 1, [1] * rank, [rng.choice([1, 3, 3, 3, 5]) for _ in range(rank)]
        channels, outputs = (
            channels if channels >= 24 else rng.choice([24, 32]),
            rng.choice([24, 40]),
        )
    x = fitted(
        rng, x, ops.with_length(x.shape, 1, channels), np.dtype("float32") if is_wide else x.dtype
    )
    (dtype, sums), shape = factor_types(rng, x), (outputs, channels // groups, *window)
    weights = (
        new_weight(rng, shape, dtype, 1) if rng.random() < 0.8 else partner(rng, pool, shape, dtype)
    )
    spans = [(k - 1) * d for k, d in zip(window, gaps, strict=True)]
    widths = [rng.choice([(n // 2, n - n // 2), (n // 2, n // 2), (n, 1), (0, 0)]) for n in spans]
    y = ops.convolve(
        x, weights, strides=strides, padding=widths, dilations=gaps, groups=groups, dtype=sums
    )
    # Winograd's method rounds, and may leave a zero just below 0. Adding 0 takes that sign away.
    return ops.apply("rint", y) + 0.0 if y.dtype == np.float32 else y


@move(1)
def compress(rng, x, pool):
    axis = rng.randrange(x.ndim)
    mask = partner(rng, pool, (x.shape[axis],), np.dtype("float32")) > 0
    return ops.take(x, ops.nonzero(mask)[0], axis)


@move(1)
def host(rng, x, pool):
    if x.ndim and rng.random() < 0.5:
        return ops.host(lambda a: [a[::2]], [x], [([None, *x.shape[1:]], x.dtype)])[0]
    if rng.random() < 0.5:
        return ops.host(lambda a: [a], [x], [(x.shape, x.dtype)])[0]
    return ops.host(
        lambda a, out: np.copyto(out[0], np.flip(a)), [x], [(x.shape, x.dtype)], writes_out=True
    )[0]
