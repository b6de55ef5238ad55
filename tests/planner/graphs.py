"""Buffers of typical networks, random instances, and a slow but obvious safety check."""

from itertools import combinations
from random import Random

from nativert_planner import Buffer


class Graph:
    """Collects lifetimes from a list of steps, each of which makes one tensor."""

    def __init__(self):
        self.tensors = []

    def step(self, elements, *inputs):
        now = len(self.tensors)
        for tensor in inputs:
            self.tensors[tensor][1] = now + 1
        self.tensors.append([now, now + 1, -(-4 * elements // 64) * 64])
        return now

    def buffers(self):
        return [Buffer(*tensor, alignment=64) for tensor in self.tensors]


def transformer(layers, batch, length, width=384, heads=12):
    graph, rows = Graph(), batch * length
    mask, x = graph.step(rows), graph.step(rows * width)
    for _ in range(layers):
        normal = graph.step(rows * width, x, graph.step(rows, x))
        query, key, value = (graph.step(rows * width, normal) for _ in range(3))
        scores = graph.step(rows * length * heads, query, key)
        weights = graph.step(rows * length * heads, scores, mask)
        x = graph.step(rows * width, x, graph.step(rows * width, weights, value))
        hidden = graph.step(4 * rows * width, graph.step(rows * width, x))
        x = graph.step(rows * width, x, graph.step(4 * rows * width, hidden))
    return graph.buffers()


def resnet(blocks, side=56):
    graph, size = Graph(), 256 * side * side
    x = graph.step(size // 4)
    for repeats in blocks:
        for block in range(repeats):
            y = graph.step(size // 4, graph.step(size // 4, x))
            shortcut = x if block else graph.step(size, x)
            x = graph.step(size, graph.step(size, y), shortcut)
        size //= 2
    return graph.buffers()


def inception(blocks, seed):
    graph, random = Graph(), Random(seed)
    x = graph.step(192 * 784)
    for block in range(blocks):
        pixels = 784 >> (3 * block // blocks * 2)
        branches, total = [], 0
        for depth in 1, 2, 3, 2:
            y = x
            for _ in range(depth):
                channels = 16 * random.randint(1, 16)
                y = graph.step(channels * pixels, y)
            branches.append(y)
            total += channels
        x = graph.step(total * pixels, *branches)
    return graph.buffers()


def unet(depth, repeats):
    graph, size, skips = Graph(), 1 << 20, []
    x = graph.step(size // 8)
    for _ in range(depth):
        for _ in range(repeats):
            x = graph.step(size, graph.step(size, x), x)
        skips.append(x)
        size //= 2
    for skip in reversed(skips):
        size *= 2
        x = graph.step(2 * size, graph.step(size, x), skip)
        for _ in range(repeats):
            x = graph.step(size, graph.step(size, x), x)
    return graph.buffers()


def random_buffers(seed, count, steps=30, largest=100):
    random = Random(seed)
    lowers = [random.randrange(-5, steps) for _ in range(count)]
    return [
        Buffer(
            lower,
            lower + random.randint(1, steps // 2),
            random.randint(0, largest),
            random.choice([1, 1, 2, 3, 8]),
        )
        for lower in lowers
    ]


def tiling(seed, count, side=1024):
    """A square cut into rectangles, so that a plan of `side` bytes is known to exist."""
    random, pieces = Random(seed), [(0, side, side)]
    while len(pieces) < count:
        pieces.sort(key=lambda piece: (piece[1] - piece[0]) * piece[2] * random.random())
        lower, upper, size = pieces.pop()
        if random.random() < 0.5 and upper - lower > 1:
            cut = random.randrange(lower + 1, upper)
            pieces += [(lower, cut, size), (cut, upper, size)]
        elif size > 1:
            cut = random.randrange(1, size)
            pieces += [(lower, upper, cut), (lower, upper, size - cut)]
        else:
            pieces.append((lower, upper, size))
    return [Buffer(*piece) for piece in pieces]


def most_live(buffers):
    times = {buffer.lower for buffer in buffers}
    loads = (sum(b.size for b in buffers if b.lower <= time < b.upper) for time in times)
    return max(loads, default=0)


def is_safe(buffers, plan):
    slots = list(zip(buffers, plan.offsets, plan.sizes, strict=True))
    return all(
        size >= buffer.size and at % buffer.alignment == 0 and 0 <= at <= plan.total - size
        for buffer, at, size in slots
    ) and not any(
        max(a.lower, b.lower) < min(a.upper, b.upper) and max(x, y) < min(x + m, y + n)
        for (a, x, m), (b, y, n) in combinations(slots, 2)
    )
