"""The proof that rows are independent agrees with running rows together and apart."""

import numpy as np
import pytest

import nativert
from nativert import ops
from nativert.ir import effects, oracle, primitives, tracing
from nativert.model.rows import MixedRowsError, batched_inputs
from tests.model.models import assert_close, normal, source


def weight(*shape):
    return ops.constant(normal(*shape))


def numbers(x):
    return primitives.iota(shape=(x.shape[0],))


def merged_heads(x):
    flat = ops.reshape(x, (x.shape[0] * 2, 2, 3))
    scores = ops.softmax(ops.matmul(flat, ops.transpose(flat, (0, 2, 1))))
    return ops.reshape(scores, (x.shape[0], 8))


def sequence_first(x):
    flat = ops.reshape(ops.transpose(x, (1, 0, 2)), (4 * x.shape[0], 3))
    product = ops.reshape(ops.matmul(flat, weight(3, 5)), (4, x.shape[0], 5))
    return ops.sum(product, 0)


def loop(step):
    def body(_, i, x):
        return [i < 2, i + 1, step(x)]

    return lambda x: ops.repeat(body, [ops.constant(True), ops.constant(0), x])[2]


def checked(x):
    effects.check(
        ops.reshape(primitives.reduce(x < 99.0, operation="minimum", axes=(0, 1, 2)), ()),
        "too large",
    )
    return x + x


INDEPENDENT = {
    "softmax": ops.softmax,
    "product": lambda x: ops.matmul(x, weight(3, 5)) + weight(5),
    "merged heads": merged_heads,
    "sequence first": sequence_first,
    "own rows": lambda x: primitives.gather(x, numbers(x)),
    "look-up": lambda x: primitives.gather(weight(3, 2), ops.argmax(x, 2)),
    "inner gather": lambda x: ops.take(x, ops.constant([2, 0]), 1),
    "top k": lambda x: ops.top_k(x, 2)[0],
    "convolution": lambda x: ops.convolve(x, weight(2, 4, 2), padding=[(1, 1)]),
    "scan": lambda x: primitives.scan(x, operation="add", axis=1),
    "class token": lambda x: ops.concat([ops.broadcast_to(weight(3), (x.shape[0], 1, 3)), x], 1),
    "loop": loop(ops.softmax),
    "fork": lambda x: effects.wait(effects.fork(lambda: [x * x]))[0] + x,
    "unused mean": lambda x: [ops.mean(x), x + x][1],
    "check": checked,
}
MIXED = {
    "batch mean": lambda x: x - ops.mean(x, 0, keepdims=True),
    "batch softmax": lambda x: ops.softmax(x, 0),
    "batch scan": lambda x: primitives.scan(x, operation="add", axis=0),
    "batch sort": lambda x: ops.transpose(
        primitives.argsort(ops.transpose(x, (1, 2, 0)), descending=False, count=x.shape[0]),
        (2, 0, 1),
    ),
    "reversed": lambda x: primitives.slice_(
        x, starts=(x.shape[0] - 1, 0, 0), steps=(-1, 1, 1), shape=x.shape
    ),
    "rolled": lambda x: primitives.gather(x, (numbers(x) + 1) % x.shape[0]),
    "chosen by data": lambda x: primitives.gather(x, ops.argmax(ops.sum(x, 1), 1) % x.shape[0]),
    "row number": lambda x: ops.sum(x, (1, 2)) + ops.cast(numbers(x), np.float32),
    "bare row number": numbers,
    "table by row number": lambda x: primitives.gather(weight(9), numbers(x)),
    "row count": lambda x: x * ops.constant(x.shape[0], np.float32),
    "first row": lambda x: x + ops.slice_axis(x, 0, 0, 1),
    "similarities": lambda x: ops.sum(ops.einsum("aij,bij->ab", x, x), 1),
    "scrambled": lambda x: ops.reshape(ops.transpose(x, (1, 0, 2)), x.shape),
    "scrambled flat": lambda x: ops.reshape(
        ops.reshape(ops.transpose(x, (1, 0, 2)), (x.size,)) + ops.reshape(x, (x.size,)), x.shape
    ),
    "doubled": lambda x: ops.reshape(ops.concat([x, x * x], 0), (x.shape[0], 24)),
    "in a loop": loop(lambda x: ops.softmax(x, 0)),
    "branch on all": lambda x: ops.cond(ops.sum(x) > 0.0, lambda: [x], lambda: [-x])[0],
}


def traced(function, x):
    return tracing.trace(lambda x: {"y": function(x)}, [tracing.Argument("x", x, ("b", 4, 3))])


def together_and_apart(function):
    x = normal(5, 4, 3)
    parts = [oracle.evaluate(traced(function, part), [part])[0] for part in (x[:2], x[2:])]
    return oracle.evaluate(traced(function, x), [x])[0], np.concatenate(parts)


@pytest.mark.parametrize("function", INDEPENDENT.values(), ids=INDEPENDENT)
def test_independent_rows_are_proved(function):
    assert_close(*together_and_apart(function))
    assert batched_inputs(traced(function, normal(1, 4, 3))) == (0,)


@pytest.mark.parametrize("function", MIXED.values(), ids=MIXED)
def test_rows_that_affect_each_other_are_refused(function):
    assert not np.allclose(*together_and_apart(function))
    with pytest.raises(MixedRowsError):
        batched_inputs(traced(function, normal(1, 4, 3)))


def test_the_batch_may_have_several_names_and_other_first_axes_need_not_be_it():
    def proved(function, **axes):
        arguments = [tracing.Argument(n, normal(*[2] * len(a)), a) for n, a in axes.items()]
        return batched_inputs(tracing.trace(lambda *xs: {"y": function(*xs)}, arguments))

    assert proved(lambda x, y: primitives.gather(y, numbers(x)) + x, x=("a",), y=("b",)) == (0, 1)
    assert proved(lambda bank, x: x + ops.sum(bank), bank=("n",), x=("b",)) == (1,)


@pytest.mark.parametrize(
    ("function", "shape", "reason"),
    [
        (lambda x: x / ops.max(x), ("b",), r"reduce \(maximum\).*across rows"),
        (lambda x: x + ops.cast(effects.draw(), np.float32), ("b",), "random"),
        (lambda x: effects.host(lambda x: [x], [x], [(x.shape, x.dtype)])[0], ("b",), "in Python"),
        (lambda x: x + x, (1, 4), "no input has a first axis that may vary"),
    ],
)
def test_load_refuses_max_batch_with_the_reason(function, shape, reason):
    with pytest.raises(nativert.UnsupportedError, match=reason):
        nativert.load(source(function, x=shape), max_batch=4)


def test_a_model_that_cannot_be_tried_at_load_is_refused_at_its_first_call():
    model = nativert.load(source(lambda x: x / ops.max(x), x=None), max_batch=4)
    with pytest.raises(nativert.UnsupportedError, match="across rows"):
        model(normal(3))
