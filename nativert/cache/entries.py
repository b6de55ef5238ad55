"""A value with arrays in it, as one file. Large arrays lie in packs, and small ones in the file."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from nativert.cache import codec, packs, weights
from nativert.cache.folder import Folder

# The parts are a list of the arrays, the value's text and the small arrays. JSON has no line ends.
_BREAK = b"\n"


def pack(folder: Folder, value: Any) -> bytes:
    """The content of an entry. Raises `codec.UnstorableError` if there can be none."""
    text, arrays = codec.encode(value)
    rows = [(weights.digest_of(x), codec.name_of(x.dtype), x.shape) for x in arrays]
    if sum(array.nbytes for array in arrays) < weights.LEAST_PACK:
        small = b"".join(array.tobytes() for array in arrays)
        return _BREAK.join([json.dumps([None, rows]).encode(), text, small])
    needed, homes = {row[0] for row in rows}, packs.catalogue(folder)
    if not needed <= homes.keys():
        weights.keep([weights.Pending.of(array) for array in arrays], folder)
        homes = packs.catalogue(folder)
    if not needed <= homes.keys():
        raise codec.UnstorableError("its weights could not be stored")
    names = sorted({homes[digest] for digest in needed})
    return _BREAK.join([json.dumps([names, rows]).encode(), text, b""])


def unpack(folder: Folder, content: bytes) -> Any:
    """The value, or None if some of its arrays have gone."""
    head, text, small = content.split(_BREAK, 2)
    names, listed = json.loads(head)
    rows = [(digest, codec.dtype_named(dtype), tuple(shape)) for digest, dtype, shape in listed]
    if names is None:
        pending, start = [], 0
        for _, dtype, shape in rows:
            pending.append(weights.Pending.of(np.ndarray(shape, dtype, small, start)))
            start += pending[-1].nbytes
        return codec.decode(text, weights.keep(pending))
    found = {digest: x for name in names for digest, x in packs.load(folder, name).items()}
    if not all(digest in found for digest, _, _ in rows):
        return None
    return codec.decode(text, [weights.hold(*row, found[row[0]]) for row in rows])
