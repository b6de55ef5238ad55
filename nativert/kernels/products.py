"""Matrix products and convolutions, as tiles of sums held in registers.

A tile is a few rows of the left factor by one panel of the right. For a convolution each row is an
output pixel, and each tap of the window points it at other input, or at a row of padding.
"""

from __future__ import annotations

from nativert.ir import sizes
from nativert.ir.loops import Expression, Guarded, Load, Product, Sum, Tiling, stride_along, walk
from nativert.ir.sizes import Size
from nativert.kernels import elements
from nativert.kernels.evaluation import Evaluator
from nativert.kernels.kernel import Kernel, Lanes, Point, Range
from nativert.kernels.prefetching import NextRows, WeightStream
from nativert_executor.native.values import F32, I8, I16, I32, U16, Pointer, Type, Value

_BF16 = Type("g", 16)

_FEW_TILES = 4
_SLICE = 32
"""Steps of depth: few enough that the slice of a panel stays in the first cache."""
_AHEAD = 12 << 10


def emit_product(
    kernel: Kernel,
    stage: Product,
    point: Point,
    rows: Range,
    panels: Range,
    next_rows: NextRows | None = None,
) -> None:
    """Computes some rows by some panels of one matrix of the batch.

    Each tile normally goes through a whole panel. With few rows and large weights, memory would
    then idle after the first tile, so instead all the tiles go through one short slice at a time.
    """
    tiling, row, right = stage.tiling, stage.loops[-2], stage.values[2]
    assert isinstance(right, Load)
    is_large = right.storage.kind == "weight" and not sizes.known(right.storage.size < 64 << 10)
    most = tiling.rows * (_FEW_TILES if is_large and len(stage.depth) == 1 else 1)
    sums = kernel.array(elements.storage_type(_sum_of(stage).dtype), most * tiling.width)
    depth, count = kernel.size(stage.depth[-1].extent), rows[1] - rows[0]
    is_sliced = (count > tiling.rows) & (count <= most)
    band = is_sliced.select(count, tiling.rows) if most > tiling.rows else tiling.rows
    with kernel.loop(panels[1], panels[0]) as panel:
        point = {**point, stage.panel: panel}
        ahead = None
        if is_large:
            origin: Point = dict.fromkeys((*stage.depth, stage.column), kernel.integer(0))
            whole = sizes.product(loop.extent for loop in stage.depth) * tiling.step_bytes
            distance = (count <= most).select(_AHEAD, kernel.size(whole))
            this = _address(kernel, right, {**point, **origin}).cast(I8)
            ahead = WeightStream(kernel, stage, this + distance, count)
        with kernel.loop(rows[1], rows[0], band) as first:
            if next_rows is not None:
                next_rows.step()
            stop = (first + band).minimum(rows[1])
            if most == tiling.rows:
                _tiles(kernel, stage, point, (first, stop), (kernel.integer(0), depth), sums, ahead)
            else:
                length = is_sliced.select(_SLICE, depth.maximum(1))
                with kernel.loop(depth.maximum(1), step=length) as start:
                    steps = start, (start + length).minimum(depth)
                    _tiles(kernel, stage, point, (first, stop), steps, sums, ahead)
            with kernel.loop(stop, first) as at:
                _finish(kernel, stage, {**point, row: at}, sums + (at - first) * tiling.width)


def _tiles(
    kernel: Kernel,
    stage: Product,
    point: Point,
    rows: Range,
    steps: Range,
    sums: Pointer,
    ahead: WeightStream | None,
) -> None:
    """Covers the rows with the tallest tiles that fit."""
    tallest = stage.tiling.rows
    heights = [h for h in (12, 8, 6, 4, 2, 1) if h == tallest or 3 * h <= 2 * tallest]
    heights = [h for h in heights if not sizes.known(stage.loops[-2].extent < h)]
    first = kernel.variable(rows[0])
    with kernel.forever():
        start, height = first.value, kernel.integer(1)
        for choice in reversed(heights):
            height = (rows[1] - start >= choice).select(choice, height)
        own = sums + (start - rows[0]) * stage.tiling.width
        for choice in heights:
            with kernel.when(height.equals(choice)):
                _multiply(kernel, stage, point, start, choice, steps, own, ahead)
        first.value = start + height
        with kernel.when(first.value >= rows[1]):
            kernel.leave()


def _sum_of(stage: Product) -> Expression:
    return next(x for x in walk(stage.values[0]) if isinstance(x, Sum))


def _depth_stride(stage: Product, factor: Expression) -> Size:
    stride = stride_along(factor.indices[0], stage.depth[-1])
    assert stride is not None
    return stride


def _address(kernel: Kernel, factor: Expression, point: Point) -> Pointer:
    evaluate = Evaluator(kernel, point)
    if isinstance(factor, Guarded):
        inside, padding = (_address(kernel, x, point) for x in factor.operands)
        holds = evaluate.condition(factor.indices)
        return holds.select(inside.address, padding.address).points_to(inside.element)
    assert isinstance(factor, Load)
    return kernel.pointer(factor.storage) + evaluate.size(factor.indices[0])


def _multiply(
    kernel: Kernel,
    stage: Product,
    point: Point,
    start: Value,
    height: int,
    steps: Range,
    sums: Pointer,
    ahead: WeightStream | None,
) -> None:
    tiling, (_, left, right), (*taps, depth) = stage.tiling, stage.values, stage.depth
    lanes, zero = tiling.lanes, kernel.integer(0)
    nothing = kernel.constant(sums.element * lanes, 0)
    tile = [[kernel.variable(nothing) for _ in range(tiling.vectors)] for _ in range(height)]
    totals = [total for line in tile for total in line]
    if steps[0].number != 0:
        with kernel.when(steps[0] > 0):
            for place, total in enumerate(totals):
                total.value = sums.load(place * lanes, lanes)
    plain = left.operands[0] if isinstance(left, Guarded) else left
    left_step, right_step = (kernel.size(_depth_stride(stage, x)) for x in (plain, right))
    masks = [
        None if stage.is_packed else _columns(kernel, stage, point, vector * lanes, lanes).mask()
        for vector in range(tiling.vectors)
    ]
    # Narrow factors are read a 32-bit group at a time.
    word = sums.element if tiling.group == 1 else I32
    with kernel.nest(taps, {**point, depth: zero, stage.column: zero}) as tap:
        panel = _address(kernel, right, tap)
        lines = _rows(kernel, stage, tap, start, height)
        with kernel.loop(steps[1], steps[0]) as k:
            step = (panel + k * right_step).cast(word)
            weights = [step.load(v * lanes, lanes, mask) for v, mask in enumerate(masks)]
            if ahead is not None:
                ahead.step()
            for line, own in zip(lines, tile, strict=True):
                value = (line + k * left_step).cast(word).load().splat(lanes)
                for total, weight in zip(own, weights, strict=True):
                    total.value = _add_products(kernel, tiling, total.value, value, weight)
    for place, total in enumerate(totals):
        sums.store(place * lanes, total.value)


def _rows(kernel: Kernel, stage: Product, point: Point, start: Value, height: int) -> list[Pointer]:
    left, row = stage.values[1], stage.loops[-2]
    stride = stride_along(left.indices[0], row) if isinstance(left, Load) else None
    if stride is None:
        return [_address(kernel, left, {**point, row: start + i}) for i in range(height)]
    first = _address(kernel, left, {**point, row: start})
    return [first + Evaluator(kernel, point).size(stride * i) for i in range(height)]


def _add_products(kernel: Kernel, tiling: Tiling, total: Value, a: Value, b: Value) -> Value:
    bits = 32 * tiling.lanes
    match tiling.instruction:
        case "bytes":
            name = f"llvm.x86.avx512.vpdpbusd.{bits}"
            return kernel.call(name, total.type, total, a.view(I8), b.view(I8))
        case "halves":
            a, b = (x.view(U16).view(_BF16) for x in (a, b))
            return kernel.call(
                f"llvm.x86.avx512bf16.dpbf16ps.{bits}", F32 * tiling.lanes, total, a, b
            )
        case "words":
            name = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[bits]
            return total + kernel.call(f"llvm.x86.{name}", total.type, a.view(I16), b.view(I16))
    return a.multiply_add(b, total)


def _columns(kernel: Kernel, stage: Product, point: Point, first: int, width: int) -> Lanes:
    """The lanes of a panel, from ``first``, that are columns of the result."""
    column, tiling = stage.loops[-1], stage.tiling
    if column.extent % tiling.width == 0:
        return Lanes(column, width)
    left = kernel.size(column.extent - first) - point[stage.panel] * tiling.width
    return Lanes(column, width, left.minimum(width))


def _finish(kernel: Kernel, stage: Product, point: Point, sums: Pointer) -> None:
    """Applies the epilogue to one row of a tile, and stores it."""
    tiling, column = stage.tiling, stage.loops[-1]
    width = tiling.width if tiling.width.bit_count() == 1 else tiling.lanes
    for first in range(0, tiling.width, width):
        at = point[stage.panel] * tiling.width + first
        lanes = _columns(kernel, stage, point, first, width)
        evaluate = Evaluator(kernel, {**point, column: at}, lanes)
        evaluate.known[_sum_of(stage)] = sums.load(first, width)
        if lanes.count is None or first == 0:
            evaluate.store(stage.targets[0], evaluate(stage.values[0]))
            continue
        with kernel.when(lanes.count > 0):
            evaluate.store(stage.targets[0], evaluate(stage.values[0]))
