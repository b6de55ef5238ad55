"""Builds models of one ai.onnx.ml operator, and the attributes of random forests."""

import numpy as np
from onnx import helper

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def single(op_type, *inputs, opset=3, **attributes):
    """A model whose first axes are free, and its feeds. Attributes that are None are left out."""
    feeds = {f"x{i}": x for i, x in enumerate(inputs)}
    outputs = ["label", "y"] if op_type.endswith("Classifier") else ["y"]
    node = helper.make_node(op_type, feeds, outputs, domain="ai.onnx.ml", **attributes)
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [None, *x.shape[1:]][: x.ndim]
        )
        for name, x in feeds.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    imports = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", opset)]
    graph = helper.make_graph([node], "g", declared, results)
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def rows(count=67, dtype=np.float32):
    """Five features that often equal a threshold, with NaN and infinities among them."""
    values = [
        *np.arange(-2, 2.5, 0.5),
        *([np.nan, np.inf, -np.inf] * (np.dtype(dtype).kind == "f")),
    ]
    return np.random.default_rng(count).choice(values, (count, 5)).astype(dtype)


def forest(prefix, targets, *, trees=6, depth=4, modes=MODES, low=-1.0, missing=True):
    """``targets(random, tree)`` gives those that a leaf votes for. One path is ``depth`` long."""
    random, nodes, votes = np.random.default_rng(depth), [], []

    def grow(tree, first, levels):
        node = [tree, len(nodes) - first, "LEAF", 0, 0.0, 0, 0, 0]
        nodes.append(node)
        if levels <= 0:
            chosen = targets(random, tree)
            votes.extend((tree, node[1], int(k), random.uniform(low, 1) / 3) for k in chosen)
            return node[1]
        below = random.permutation([levels - 1, min(levels - 1, random.integers(4))])
        test = [str(random.choice(modes)), int(random.integers(5)), random.integers(-3, 4) / 2]
        tracks = int(missing and random.integers(2))
        node[2:] = [*test, tracks, *(grow(tree, first, n) for n in below)]
        return node[1]

    for tree in range(trees):
        grow(tree, len(nodes), depth)
    fields = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids"
    names = [f"nodes_{name}" for name in [*fields.split(), "falsenodeids"]]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return dict(zip(names, map(list, columns), strict=True))
