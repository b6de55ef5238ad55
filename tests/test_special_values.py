"""NaN, infinity and division by zero follow the source's own rule, in fused kernels too."""

import re

import numpy as np
import pytest

import nativert
from tests.frontends.pt2.archives import Builder
from tests.model.models import assert_close, from_text, normal

SPECIAL = np.float32([np.nan, np.inf, -np.inf, -2, 3])
RULES = {
    "Relu(p)": lambda p: np.maximum(p, 0),
    "Max(p, one)": lambda p: np.maximum(p, 1),
    "Max(one, p)": lambda p: np.maximum(p, 1),
    "Min(one, p)": lambda p: np.minimum(p, 1),
    "Clip(p, zero, one)": lambda p: np.clip(p, 0, 1),
    "LeakyRelu<alpha = 0.5>(p)": lambda p: np.where(p < 0, p / 2, p),
    "IsNaN(p)": np.isnan,
    "IsInf(p)": np.isinf,
    "Equal(p, p)": lambda p: p == p,
    "Sub(p, p)": lambda p: p - p,
    "Mul(p, zero)": lambda p: p * 0,
    "Div(p, p)": lambda p: p / p,
    "Tanh(p)": np.tanh,
    "Sigmoid(p)": lambda p: 1 / (1 + np.exp(-p)),
}


@pytest.mark.parametrize(
    ("producer", "weight"),
    [("Identity(x)", None), ("MatMul(x, w)", (1, 1)), ("Conv(x, w)", (1, 1, 1, 1))],
)
def test_nan_and_infinity_keep_their_meaning_after_any_producer(producer, weight):
    x = np.resize(SPECIAL, (1, 1, 37, 1))
    # Each rule has a producer of its own, so that it can become that kernel's epilogue.
    places = range(len(RULES))
    lines = " ".join(
        re.sub(r"\b[xyp]\b", rf"\g<0>{i}", f"p = {producer} y = {rule}")
        for i, rule in enumerate(RULES)
    )
    inputs = ", ".join(f"float[1, 1, n, 1] x{i}" for i in places)
    outputs = ", ".join(f"y{i}" for i in places)
    text = f"g ({inputs}) => ({outputs}) <float zero = {{0}}, float one = {{1}}> {{ {lines} }}"
    model = nativert.load(from_text(text, w=np.ones(weight or (), np.float32)))
    with np.errstate(all="ignore"):
        for (name, rule), y in zip(RULES.items(), model(*[x] * len(RULES)), strict=True):
            np.testing.assert_allclose(y, rule(x), rtol=1e-6, err_msg=name)


def attention_case(length):
    """The first row is fully masked. Gives the feeds, and the result of the other rows."""
    q, k, v = (normal(1, 2, length, 16, seed=seed) for seed in range(3))
    mask = np.where(np.tri(length, k=-1), 0, -np.inf).astype(np.float32)
    powers = np.exp(np.einsum("bhqd,bhkd->bhqk", q, k) / 4 + mask)[:, :, 1:]
    rest = np.einsum("bhqk,bhkd->bhqd", powers / powers.sum(-1, keepdims=True), v)
    return (q, k, v, mask), rest


@pytest.mark.parametrize("fuse", [True, False])
def test_a_fully_masked_row_of_attention_is_nan_where_onnx_spells_it_with_softmax(fuse):
    text = """g (float[1, 2, t, 16] q, float[1, 2, t, 16] k, float[1, 2, t, 16] v, float[t, t] mask)
        => (y) <float root = {4}> {
        keys = Transpose<perm = [0, 1, 3, 2]>(k) dots = MatMul(q, keys) scaled = Div(dots, root)
        scores = Add(scaled, mask) weights = Softmax(scores) y = MatMul(weights, v)
    }"""
    model = nativert.load(from_text(text), fuse=fuse)
    for length in 3, 70:
        feeds, rest = attention_case(length)
        y = model(*feeds)
        assert np.isnan(y[:, :, 0]).all()
        assert_close(y[:, :, 1:], rest)


@pytest.mark.parametrize("dtype", ["float32", "bool"])
def test_a_fully_masked_row_of_torchs_attention_is_zeros(dtype):
    (q, k, v, mask), rest = attention_case(70)
    builder = Builder()
    for name in "qkv":
        builder.input(name, q.shape)
    builder.input("mask", mask.shape, dtype)
    operator = "aten.scaled_dot_product_attention.default"
    builder.call("y", "q", operator, query="q", key="k", value="v", attn_mask="mask")
    y = nativert.load(builder.archive("y"))(q, k, v, mask == 0 if dtype == "bool" else mask)
    assert not y[:, :, 0].any()
    assert_close(y[:, :, 1:], rest)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "uint8", "uint64"])
def test_a_constant_divisor_never_traps_in_a_kernel_or_while_folding(dtype):
    least = np.iinfo(dtype).min
    top, bottom = np.array([7, least], dtype), np.array([0, -1]).astype(dtype)
    text = f"""g ({dtype}[2] x) => (q, r, f, q2, r2, f2) {{
        q = Div(x, bottom) r = Mod(x, bottom) f = Mod<fmod = 1>(x, bottom)
        q2 = Div(top, bottom) r2 = Mod(top, bottom) f2 = Mod<fmod = 1>(top, bottom)
    }}"""
    results = nativert.load(from_text(text, top=top, bottom=bottom))(top)
    assert [y.tolist() for y in results] == [[0, least], [0, 0], [0, 0]] * 2


def test_dividing_by_a_length_of_zero_gives_what_a_kernel_would():
    text = """g (float[n] x) => (q, r) <int64[1] twelve = {12}, int64[1] two = {2}> {
        length = Shape(x) less = Sub(length, two) q = Div(twelve, less) r = Mod(twelve, less)
    }"""
    model = nativert.load(from_text(text))
    found = [np.concatenate(model(normal(n))).tolist() for n in (7, 7, 2, 1, 7)]
    assert found == [[2, 2], [2, 2], [0, 0], [-12, 0], [2, 2]]
