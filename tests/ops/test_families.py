"""One Program for each family serves other sizes too, and its kernels agree with the oracle."""

import numpy as np
import pytest

from nativert import ops
from nativert.ir.oracle import evaluate
from nativert.ops import padding, pooling, recurrent, resizing, transposed
from tests.native import check, normal, traced, weight


def lstm(x):
    cell = recurrent.LSTM(input_weight=weight(normal(12, 4)), hidden_weight=weight(normal(12, 3)))
    rows = ops.transpose(ops.flatten(x, 2), (2, 0, 1))
    return recurrent.recur(cell, rows, [ops.full((1, 3), 0, np.float32)] * 2, reverse=True)[0]


WINDOW = pooling.Window([3, 2], [2, 2], [(1, 1), (0, 1)], ceil_mode=True)
FAMILIES = {
    "maximum": lambda x: [pooling.max_pool(x, WINDOW), pooling.max_pool_indices(x, WINDOW)],
    "average": lambda x: pooling.average_pool(x, WINDOW),
    "adaptive": lambda x: pooling.adaptive_average_pool(x, [3, 4]),
    "reflect": lambda x: padding.extend(x, [(2, 1), (0, 3)], "reflect"),
    "antialias": lambda x: resizing.resize(x, [4, 3], "cubic", antialias=True),
    "nearest": lambda x: resizing.resize(x, [2 * x.shape[2], 5], "nearest"),
    "transposed": lambda x: transposed.convolve_transposed(
        x, weight(normal(4, 3, 4, 3)), strides=[2, 2], padding=[(1, 1), (1, 0)]
    ),
    "lstm": lstm,
}


@pytest.mark.parametrize("name", FAMILIES)
def test_other_sizes_need_no_other_program(name):
    others = [[normal(1, 4, 6, 12)], [normal(3, 4, 17, 5)]]
    check(FAMILIES[name], normal(2, 4, 7, 8), axes=["n.hw"], then=others)


@pytest.mark.parametrize("mode", padding.MODES)
def test_padding_may_be_wider_than_the_array(mode):
    for x in (normal(3, 4), normal(1, 1)):
        widths = [(7, 2), (0, 9)]
        graph = traced(lambda x, widths=widths: padding.extend(x, widths, mode), [x], ["hw"])
        np.testing.assert_array_equal(evaluate(graph, [x])[0], np.pad(x, widths, mode))
