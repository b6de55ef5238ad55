"""Ways to damage a file, and what is asked of a model that is read from one."""

import math
from contextlib import suppress

import numpy as np

import nativert
from nativert.ir import sizes
from nativert.ir.oracle import Oracle
from tests.fuzz.graphs import beside_protected_page

ODD_INTEGERS = [
    *(0, 0, 1, 1, -1, -1, 2, -2, 3, 4, 5, -7, 9, 33),
    *(2**40, -(2**40), 2**48 + 1, 2**62, -(2**62), 2**63 - 1, -(2**63)),
]
ODD_FLOATS = [0.0, -0.0, -1.0, 0.5, 1e-30, 3.0, 1e30, -1e30, math.inf, -math.inf, math.nan]


def damaged_bytes(rng, content):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other, length = (rng.randint(0, n) for n in (len(content), len(content), 12))
        match rng.randrange(8):
            case 0:
                del content[at : rng.choice([None, at + length])]
            case 1:
                content[at:at] = content[other : other + length]
            case 2:
                content[at : at + length] = rng.choice([b"\0", b"\xff"]) * length
            case _:
                content[at : at + 1] = bytes(
                    x ^ 1 << rng.randrange(8) for x in content[at : at + 1]
                )
    return bytes(content)


def damaged_list(rng, items, odd):
    items, at = list(items), rng.randrange(len(items) or 1)
    if rng.random() < 0.7:
        items[at : at + 1] = [rng.choice(odd)]
    else:
        items[at : at + 1] = rng.choice([[], items[at : at + 1] * 2])
    return items


class _TooLarge(Exception):
    pass


class _ShapeChecker(Oracle):
    """NumPy cuts a view short where a kernel would read on, so shapes show reads out of bounds."""

    def _evaluate(self, node):
        is_known = all(s in self.symbols for n in node.shape for s in sizes.symbols(n))
        if is_known and math.prod(max(abs(n), 1) for n in self._resolve(node.shape)) > 2**22:
            raise _TooLarge
        value = super()._evaluate(node)
        if node.dtype.kind not in "OV":
            assert np.shape(value) == self._resolve(node.shape), f"{node.origin}: {node}"
        return value


def _protected(x):
    is_plain = isinstance(x, np.ndarray) and x.dtype.kind not in "OUS"
    return beside_protected_page(x, at_end=True) if is_plain else x


def outcome(content, feeds):
    """A model must be refused, or run within its tensors. Other exceptions pass through."""
    try:
        with nativert.load(content, debug=True, cache=False, memory_limit=1 << 28) as model:
            model.run({name: _protected(x) for name, x in feeds.items()})
            traced = model._run_request(feeds, None).trace()
    except nativert.OverlapError:
        raise
    except nativert.Error as error:
        return type(error).__name__
    with suppress(_TooLarge, nativert.Error):
        _ShapeChecker().run(traced.graph.body, traced.arguments)
    return "ran"
