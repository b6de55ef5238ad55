"""The fused operators of onnxruntime's optimisers agree with onnxruntime."""

import numpy as np
import pytest

from tests.frontends.onnx.harness import normal
from tests.frontends.onnx.nodes import Fed, compare, fed, integers

X = fed(2, 5, 16, fixed=(2,))
ANGLES = np.cos(normal(20, 8)), np.sin(normal(20, 8))


def split(*shape):
    return fed(*shape, fixed=(len(shape) - 1,))


def test_normalisations():
    gamma, bias, skip = normal(16), normal(16)[::-1], split(1, 5, 16)
    both = ["y", "", "", "sum"]
    compare("ms.SkipLayerNormalization", X, skip, gamma, bias, bias, outputs=both, epsilon=1e-3)
    compare("ms.SkipSimplifiedLayerNormalization", X, skip, gamma, outputs=both, epsilon=1e-3)
    compare("SimplifiedLayerNormalization", X, gamma, epsilon=1e-3, outputs=2)


def test_embeddings():
    words, mask = np.int32([[1, 5, 2], [7, 0, 0]]), np.int32([[1, 1, 1], [1, 0, 0]])
    tables = normal(8, 16), normal(6, 16), normal(2, 16), normal(16), normal(16)[::-1]
    compare("ms.EmbedLayerNormalization", Fed(words), Fed(words % 2), *tables, Fed(mask), outputs=3)


def test_activations():
    compare("ms.Gelu", X)
    compare("ms.BiasGelu", X, normal(16))
    compare("ms.FastGelu", X, normal(16))
    compare("ms.QuickGelu", X, alpha=1.3)


def test_products():
    compare("ms.FusedMatMul", X, fed(7, 2, 16), alpha=0.3, transB=1, transBatchB=1)
    leaky = {"activation": "LeakyRelu", "activation_alpha": 0.2}
    compare("ms.FusedGemm", fed(3, 8), normal(5, 8), normal(5), transB=1, **leaky)
    inputs = fed(1, 3, 6, 6), normal(4, 3, 3, 3), normal(4), fed(1, 4, 4, 4)
    compare("ms.FusedConv", *inputs, activation="Clip", activation_params=[0.0, 6.0])


@pytest.mark.parametrize(
    "mask", [None, [8, 5], [8, 7, 0, 2], normal(2, 8) > -0.5, normal(2, 5, 8) > -0.5]
)
def test_attention_with_each_form_of_mask(mask):
    mask = None if mask is None else Fed(np.int32(mask))
    inputs = X, normal(16, 48) / 4, normal(48), mask, fed(2, 2, 2, 3, 8)
    compare("ms.Attention", *inputs, num_heads=2, unidirectional=int(mask is None), outputs=2)


def test_quantised_attention():
    inputs = Fed(integers(np.uint8, 2, 5, 16)), integers(np.int8, 16, 48) // 2, normal(48)
    parameters = np.float32(0.01), np.float32(0.01), Fed(np.int32([5, 3])), np.uint8(120)
    compare("ms.QAttention", *inputs, *parameters, num_heads=2)


def test_multi_head_attention():
    keys, values, mask = split(2, 7, 16), split(2, 7, 24), Fed(np.int32(normal(2, 7) > -1))
    inputs = X, keys, values, normal(56), mask, fed(1, 2, 5, 7)
    compare("ms.MultiHeadAttention", *inputs, num_heads=2, scale=0.3)
    past = split(2, 2, 3, 8), Fed(normal(2, 2, 3, 8) + 1)
    inputs = X, Fed(X.value[::-1]), X, None, None, None, *past
    compare("ms.MultiHeadAttention", *inputs, num_heads=2, unidirectional=1, outputs=3)


@pytest.mark.parametrize(
    ("count", "cached", "last", "options"),
    [
        (5, 0, [4, 4], {"do_rotary": 1}),
        (1, 6, [6, 6], {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 3}),
        (1, 9, [6, 3], {"softcap": 2.0, "smooth_softmax": 1}),
        (3, 4, [6], {"do_rotary": 1}),
    ],
)
def test_grouped_attention_fills_its_cache(count, cached, last, options):
    batch = len(last)
    packed, past = split(batch, count, 128), normal(batch, 2, cached, 16)
    past *= np.arange(cached)[:, None] <= np.reshape(last, (-1, 1, 1, 1)) - count
    lengths = Fed(np.int32(last)), Fed(np.int32(max(last) + 1))
    inputs = packed, None, None, Fed(past), Fed(-past), *lengths, *ANGLES
    compare("ms.GroupQueryAttention", *inputs, num_heads=4, kv_num_heads=2, outputs=3, **options)


def test_rotary_embedding():
    compare("ms.RotaryEmbedding", split(2, 5, 32), Fed(np.array([3])), *ANGLES)
    places = Fed(integers(np.uint8, 2, 5).astype(np.int64) % 20)
    options = {"interleaved": 1, "num_heads": 3, "rotary_embedding_dim": 16}
    compare("ms.RotaryEmbedding", split(2, 3, 5, 24), places, *ANGLES, **options)


def test_standard_attention_with_shared_heads_and_a_cache():
    new, past = split(2, 2, 3, 8), split(2, 2, 4, 8)
    inputs = split(2, 4, 3, 8), new, Fed(-new.value), Fed(normal(3, 7) > -1), past, past
    compare("Attention", *inputs, is_causal=1, softcap=3.0, outputs=4, opset=23)
