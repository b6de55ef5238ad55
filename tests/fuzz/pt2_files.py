"""Archives with odd values anywhere in their JSON, or with damaged bytes."""

import io
import json
import zipfile
from random import Random

import numpy as np

from tests.frontends.pt2.archives import Builder, symbol, zipped
from tests.fuzz.damage import ODD_FLOATS, ODD_INTEGERS, damaged_bytes, damaged_list, outcome
from tests.native import normal

# Each takes x, of shape [batch, 4, 6], and may take the weights w and filters, or the indices.
CALLS = {
    "linear.default": {"input": "x", "weight": "w"},
    "conv1d.default": {
        "input": "x",
        "weight": "filters",
        "stride": [1],
        "padding": [1],
        "dilation": [1],
        "groups": 1,
    },
    "conv_transpose1d.default": {
        "input": "x",
        "weight": "filters",
        "stride": [2],
        "padding": [1],
        "output_padding": [1],
    },
    "max_pool2d.default": {"self": "x", "kernel_size": [2, 2], "stride": [1, 2], "padding": [1, 0]},
    "avg_pool1d.default": {"self": "x", "kernel_size": [2], "stride": [2], "padding": [1]},
    "adaptive_avg_pool1d.default": {"self": "x", "output_size": [4]},
    "upsample_nearest1d.default": {"self": "x", "output_size": [9]},
    "as_strided.default": {"self": "x", "size": [2, 3], "stride": [5, 2], "storage_offset": 1},
    "slice.Tensor": {"self": "x", "dim": 2, "start": 1, "end": 5, "step": 2},
    "narrow.default": {"self": "x", "dim": 1, "start": 1, "length": 2},
    "select.int": {"self": "x", "dim": 1, "index": 2},
    "view.default": {"self": "x", "size": [-1, 2, 12]},
    "expand.default": {"self": "x", "size": [2, -1, 4, 6]},
    "repeat.default": {"self": "x", "repeats": [1, 2, 3]},
    "permute.default": {"self": "x", "dims": [2, 0, 1]},
    "unfold.default": {"self": "x", "dimension": 2, "size": 3, "step": 2},
    "diagonal.default": {"self": "x", "offset": 1, "dim1": 1, "dim2": 2},
    "roll.default": {"self": "x", "shifts": [2], "dims": [1]},
    "tril.default": {"self": "x", "diagonal": 1},
    "constant_pad_nd.default": {"self": "x", "pad": [1, -2, 0, 3], "value": 1.0},
    "reflection_pad1d.default": {"self": "x", "padding": [2, 3]},
    "slice_scatter.default": {"self": "x", "src": "x", "dim": 1, "start": 0, "end": 4, "step": 1},
    "index_select.default": {"self": "x", "dim": 2, "index": "indices"},
    "topk.default": {"self": "x", "k": 2, "dim": 2},
    "cumsum.default": {"self": "x", "dim": 1},
    "softmax.int": {"self": "x", "dim": 2},
    "layer_norm.default": {"input": "x", "normalized_shape": [4, 6]},
    "group_norm.default": {"input": "x", "num_groups": 2},
    "pixel_shuffle.default": {"self": "x", "upscale_factor": 1},
    "add_.Tensor": {"self": "x", "other": 2.0},
}
ODD_VALUES = [None, True, "", "x", "y", "Infinity", [], {}, [[]], *ODD_FLOATS, 10**30]


def _places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from _places(tree[key])


def _damage_json(rng, text):
    tree = json.loads(text)
    places = [*_places(tree)]
    holder, key = rng.choice(places)
    if rng.random() < 0.15:
        del holder[key]
    elif isinstance(holder[key], int):
        holder[key] = rng.choice(ODD_INTEGERS)
    else:
        other, name = rng.choice(places)
        holder[key] = rng.choice([json.loads(json.dumps(other[name])), rng.choice(ODD_VALUES)])
    return json.dumps(tree)


def _archive(rng, is_odd):
    builder, target = Builder(), rng.choice(sorted(CALLS))
    builder.store("w", normal(5, 6))
    builder.store("filters", normal(4, 4, 3))
    builder.store("indices", np.array([5, 0, 2]))
    builder.input("x", [symbol("s0"), 4, 6])
    arguments = dict(CALLS[target])
    for name in rng.choices(sorted(arguments), k=rng.randint(1, 2) * is_odd):
        if isinstance(arguments[name], list):
            arguments[name] = damaged_list(rng, arguments[name], ODD_INTEGERS)
        elif not isinstance(arguments[name], str):
            arguments[name] = rng.choice(ODD_INTEGERS)
    builder.call("y", "x", f"aten.{target}", **arguments)
    return builder.archive("y", compression=rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]))


def attempt(seed):
    rng = Random(seed)
    kind = rng.choice(["arguments", "arguments", "json", "json", "bytes"])
    content = _archive(rng, kind == "arguments")
    if kind == "json":
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            entries = {n.partition("/")[2]: archive.read(n) for n in archive.namelist()}
        name = rng.choice(["models/model.json"] * 3 + ["data/weights/model_weights_config.json"])
        content = zipped(entries | {name: _damage_json(rng, entries[name])})
    elif kind == "bytes":
        content = damaged_bytes(rng, content)
    return outcome(content, {"x": normal(rng.choice([1, 2, 3]), 4, 6)})
