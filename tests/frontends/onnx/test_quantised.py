"""Quantised operators agree with onnxruntime, and multiply in integers."""

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from nativert.frontends.onnx import read
from nativert.ops import ggml
from tests.frontends.onnx import harness
from tests.frontends.onnx.harness import normal, run
from tests.frontends.onnx.nodes import Fed, compare, fed, floats, integers, one_node

U8, I8, F32 = np.uint8, np.int8, np.float32


def small(*shape):
    """Weights of 7 bits, with which onnxruntime's 16-bit partial sums do not saturate."""
    return integers(I8, *shape) // 2


def scales(*shape):
    return np.abs(normal(*shape)) / 100 + F32(0.003)


def quantised(*shape, dtype=U8):
    return Fed(integers(dtype, *shape)), F32(0.02), dtype(100 if dtype is U8 else -9)


@pytest.mark.parametrize(("left", "right"), [(U8, I8), (U8, U8), (I8, I8), (I8, U8)])
def test_integer_products_are_exact_for_any_signs(left, right):
    a, b, zeros = integers(left, 2, 5, 37), integers(right, 37, 19), integers(right, 19)
    (y,) = run(*one_node("MatMulInteger", Fed(a), b, Fed(left(7)), zeros))
    np.testing.assert_array_equal(y, (a.astype(int) - 7) @ (b.astype(int) - zeros))


def test_integer_convolution_pads_with_the_zero_point():
    x, w = Fed(integers(U8, 2, 4, 6, 5)), integers(U8, 6, 2, 3, 3)
    compare("ConvInteger", x, w, U8(90), U8(130), group=2, pads=[1, 2, 0, 1], strides=[2, 1])


def test_requantised_products():
    out, bias = (F32(0.05), U8(120)), integers(np.int16, 6).astype(np.int32) // 8
    kernel = small(6, 4, 3, 3), scales(6), np.zeros(6, I8)
    compare("QLinearConv", *quantised(2, 4, 7, 6), *kernel, *out, bias, pads=[1] * 4, tolerance=1)
    weight = small(20, 6), scales(6), np.zeros(6, I8)
    compare("QLinearMatMul", *quantised(9, 20), *weight, *out, tolerance=1)
    weight = small(6, 20), *weight[1:]
    compare("ms.QGemm", *quantised(9, 20), *weight, bias, *out, transB=1, alpha=0.5, tolerance=1)


def test_one_scale_may_come_in_a_vector_of_any_declared_length():
    compare("QuantizeLinear", fed(3, 4), Fed(floats(0.1)), Fed(U8([30])))


def test_dynamic_quantisation():
    compare("DynamicQuantizeLinear", fed(5, 33), outputs=3)
    compare("DynamicQuantizeLinear", Fed(np.zeros(4, F32)), outputs=3)
    weight, zeros = small(33, 6), small(6)
    compare("ms.DynamicQuantizeMatMul", fed(2, 5, 33), weight, scales(6), zeros, normal(6))
    a, scale, zero = quantised(5, 33)
    compare("ms.MatMulIntegerToFloat", a, weight, scale, scales(6), zero, zeros, normal(6))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Sigmoid", {}),
        ("LeakyRelu", {"alpha": 0.3}),
        ("GlobalAveragePool", {"channels_last": 1}),
        ("AveragePool", {"kernel_shape": [3, 3], "pads": [1] * 4}),
    ],
)
def test_quantised_layers(name, options):
    x = quantised(4, 5, 6, 7, dtype=I8)
    compare(f"ms.QLinear{name}", *x, F32(0.013), I8(-20), tolerance=1, **options)


def test_quantised_combinations():
    a, b, out = quantised(5, 40), (Fed(integers(U8, 40)), F32(0.013), U8(3)), (F32(0.047), U8(90))
    compare("ms.QLinearAdd", *a, *b, *out, tolerance=1)
    compare("ms.QLinearMul", *a, *b, *out, tolerance=1)
    compare("ms.QLinearConcat", *out, *a, *quantised(2, 40), axis=0, tolerance=1)
    compare("ms.QLinearWhere", Fed(normal(5, 40) > 0), *a, *b, *out, tolerance=1)


@pytest.mark.parametrize(("bits", "has_zeros"), [(4, False), (4, True), (8, True), (2, False)])
def test_weights_of_few_bits(bits, has_zeros):
    packed, zeros = integers(U8, 8, 3, 2 * bits), integers(U8, 8, -(-3 * bits // 8))
    inputs = fed(2, 3, 40), packed, scales(8, 3), zeros if has_zeros else None, None, normal(8)
    compare("ms.MatMulNBits", *inputs, K=40, N=8, bits=bits, block_size=16)


def test_embeddings_of_few_bits():
    rows = Fed(np.array([[3, -1], [0, 9]]))
    compare("ms.GatherBlockQuantized", integers(U8, 10, 16), rows, scales(10, 2), block_size=16)
    table = (integers(I8, 10, 32) // 16).astype(ml_dtypes.int4)
    compare("ms.GatherBlockQuantized", table, rows, scales(10, 2), table[:, :2], block_size=16)


def test_quantised_embeddings():
    words = np.int32([[1, 5, 2], [7, 0, 0]])
    tables = [integers(U8, *shape) for shape in [(8, 16), (6, 16), (2, 16), (16,), (16,)]]
    inputs = Fed(words), Fed(words % 2), *tables, Fed(np.sign(words))
    compare("ms.QEmbedLayerNormalization", *inputs, *scales(5), *integers(U8, 5), outputs=2)


@pytest.mark.parametrize("name", ggml.FORMATS)
def test_gguf_blocks_decode_as_in_onnx(name):
    layout = ggml.FORMATS[name]
    data = integers(U8, 6 * layout.size) & 0xFB  # no scale is NaN
    options = {"format": f"gguf:{name}", "shape": [3, 2 * layout.count], "opset": 29}
    model, feeds = one_node("DequantizePacked", data, **options)
    with np.errstate(over="ignore"):
        expected = ReferenceEvaluator(model).run(None, feeds)
    harness.assert_same(run(model, feeds, host_ops=False), expected, 1e-6, 0)


def test_quantised_lstm_is_near_onnxruntime():
    weights = small(1, 4, 20), small(1, 5, 20), normal(1, 40), None, None, None, None
    parameters = scales(1, 20), np.zeros((1, 20), I8), floats(0.01), np.zeros(1, I8)
    inputs = fed(3, 2, 4), *weights, *parameters
    compare("ms.DynamicQuantizeLSTM", *inputs, hidden_size=5, outputs=3, tolerance=0.01)


def test_products_of_dequantised_tensors_run_on_integers():
    model = harness.parsed("""g (float[n, 4, h, w] x) => (float[n, 7] y)
        <float step = {0.03}, uint8 zero = {120}> {
        q = QuantizeLinear(x, step, zero)
        d = DequantizeLinear(q, step, zero)
        k = DequantizeLinear<axis = 0>(kernel, kernel_scale)
        c = Conv<pads = [1, 1, 1, 1]>(d, k, bias)
        p = GlobalMaxPool(c)
        r = QuantizeLinear(p, step, zero)
        e = DequantizeLinear(r, step, zero)
        f = Flatten(e)
        m = DequantizeLinear<axis = 0>(matrix, matrix_scale)
        y = Gemm<transB = 1>(f, m)
    }""")
    stored = {"kernel": small(6, 4, 3, 3), "kernel_scale": scales(6) / 3, "bias": normal(6)}
    stored |= {"matrix": small(7, 6), "matrix_scale": scales(7)}
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in stored.items())
    feeds = {"x": normal(2, 4, 5, 6)}
    harness.assert_like_onnxruntime(model, feeds)
    graph, _ = harness.traced(read(model.SerializeToString()), feeds)
    products = [x for x in graph.body.walk() if x.primitive in ("matmul", "convolve")]
    assert [x.dtype for x in products] == [np.int32] * 2
