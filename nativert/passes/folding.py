"""Computes, once, whatever depends only on weights and constants.

A recipe is a static array of the graph. It can be replayed on other weights, and Programs that
have equal recipes share the result.
"""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count

from nativert.cache.folder import Folder
from nativert.cache.weights import Pending, keep
from nativert.ir import sizes
from nativert.ir.dtypes import Data, is_float, is_native
from nativert.ir.graph import VIEWS, Array, Block, Weight, ancestors
from nativert.ir.oracle import Oracle, require_foldable

_store: weakref.WeakValueDictionary[bytes, Data] = weakref.WeakValueDictionary()
_serials: weakref.WeakKeyDictionary[Weight, int] = weakref.WeakKeyDictionary()
_next_serial = count()


def folded_nodes(body: Block) -> set[Array]:
    """The static nodes that are better stored than computed by each run.

    Left out are views, index arithmetic, which kernels reason about, and whatever is far larger
    than the data that it comes from.
    """
    folded: set[Array] = set()
    sources: dict[Array, int] = {}
    for node in body.walk():
        if not node.is_static:
            continue
        size = sizes.estimate(node.size)
        if node.primitive in ("weight", "constant"):
            sources[node] = size if node.ndim or node.primitive == "weight" else 0
        else:
            sources[node] = min(sum(sources[x] for x in node.operands), 2**40)
        if node.primitive in VIEWS or node.primitive == "iota":
            continue
        must = node.primitive in ("matmul", "weight")
        must |= not all(is_native(x.dtype) for x in node.operands)
        if must or (size <= 4 * sources[node] + 4096 and (sources[node] or is_float(node.dtype))):
            folded.add(node)
    return folded


def realise(
    recipes: Sequence[Array], replaced: Mapping[Weight, Weight], folder: Folder | None = None
) -> tuple[Data, ...]:
    """The recipes' values, aligned and row-major, with ``replaced`` weights read in their stead.

    Given a folder of the disk cache, they are mapped from there.
    """

    def compute(recipe: Array) -> Data:
        value: Data = Oracle(lambda weight: replaced.get(weight, weight).read()).value(recipe)
        return value

    for recipe in recipes:
        require_foldable(recipe)
    keys = _digests(recipes, replaced)
    held = {key: value for key in keys if (value := _store.get(key)) is not None}
    missing = {
        key: Pending(x.dtype, tuple(map(sizes.estimate, x.shape)), partial(compute, x))
        for key, x in zip(keys, recipes, strict=True)
        if key not in held
    }
    held.update(zip(missing, keep([*missing.values()], folder), strict=True))
    _store.update(held)
    return tuple(held[key] for key in keys)


def _digests(recipes: Sequence[Array], replaced: Mapping[Weight, Weight]) -> list[bytes]:
    digests: dict[Array, bytes] = {}
    for node in ancestors(*recipes):
        if node.primitive == "weight":
            weight = replaced.get(node.attributes["source"], node.attributes["source"])
            content = b"%d" % _serials.setdefault(weight, next(_next_serial))
        elif node.primitive == "constant":
            content = node.attributes["value"].tobytes()
        else:
            content = repr(node.attributes).encode() + b"".join(digests[x] for x in node.operands)
        head = f"{node.primitive} {node.dtype} {node.shape}:".encode()
        digests[node] = hashlib.blake2b(head + content, digest_size=20).digest()
    return [digests[recipe] for recipe in recipes]
