"""Recurrent layers, Fourier transforms and random operators."""

import numpy as np
import pytest

from nativert_executor.errors import ExecutionError
from tests.frontends.onnx.harness import normal, run
from tests.frontends.onnx.nodes import Fed, compare, fed, floats, one_node


def layer(gates, lengths, fixed=()):
    weights = normal(2, gates * 5, 4), normal(2, gates * 5, 5) / 2, normal(2, gates * 10)
    return fed(4, 3, 4, fixed=fixed), *weights, lengths and Fed(np.int32(lengths)), fed(2, 3, 5)


BOTH = {"direction": "bidirectional", "hidden_size": 5, "outputs": 2}


@pytest.mark.parametrize(("lengths", "fixed"), [(None, ()), ([4, 0, 2], ()), ([1, 4, 3], (0,))])
def test_recurrent_layers(lengths, fixed):
    compare("RNN", *layer(1, lengths, fixed), **BOTH)
    compare("GRU", *layer(3, lengths, fixed), **BOTH, linear_before_reset=int(not fixed))
    cell = fed(2, 3, 5), normal(2, 15)
    compare("LSTM", *layer(4, lengths, fixed), *cell, **BOTH | {"outputs": 3})


def test_recurrent_options():
    names = ["HardSigmoid", "LeakyRelu", "Softsign", "Sigmoid", "ScaledTanh", "Tanh"]
    numbers = {"activation_alpha": [0.3, 0.1, 0.9], "activation_beta": [0.4, 0.7]}
    compare("LSTM", *layer(4, None), **BOTH, activations=names, **numbers, clip=0.8, input_forget=1)
    compare("GRU", *layer(3, None), **BOTH, clip=0.5)


def test_a_sequence_length_past_the_end_fails():
    with pytest.raises(ExecutionError, match="length is out of range"):
        run(*one_node("RNN", *layer(1, [5, 1, 1]), **BOTH))


@pytest.mark.parametrize(("length", "fixed"), [(7, ()), (400, (1,)), (131, (1,)), (90, ())])
def test_transforms_of_any_length_match_numpy(length, fixed):
    x = normal(2, length, 2)
    (spectrum,) = run(*one_node("DFT", Fed(x, (*fixed, 2))))
    expected = np.fft.fft(x.astype(float).view(complex), axis=1).view(float)
    np.testing.assert_allclose(spectrum, expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("length", [8, 9])
def test_real_signals_come_back_from_half_a_spectrum(length):
    x = normal(2, length, 1)
    (half,) = run(*one_node("DFT", Fed(x, (2,)), onesided=1))
    (back,) = run(*one_node("DFT", Fed(half, (2,)), length, onesided=1, inverse=1))
    np.testing.assert_allclose(back, x, atol=1e-6)


def test_short_time_transform():
    compare("STFT", fed(2, 700, 1, fixed=(2,)), 50, normal(128), tolerance=1e-4)


def test_random_numbers_have_their_distributions():
    like = fed(200, 500)
    (x,) = run(*one_node("RandomNormalLike", like, mean=2.0, scale=3.0))
    z = (x - 2) / 3
    np.testing.assert_allclose([z.mean(), z.var(), (z**4).mean() / 3], [0, 1, 1], atol=0.06)
    assert abs(np.corrcoef(z.flat[1:], z.flat[:-1])[0, 1]) < 0.02
    (x,) = run(*one_node("RandomUniformLike", like, low=-1.0, high=3.0))
    np.testing.assert_allclose(np.histogram(x, 8, (-1, 3))[0] / x.size, 1 / 8, atol=0.01)
    (x,) = run(*one_node("Bernoulli", Fed(np.tile(floats(0, 0.3, 1), (50000, 1)))))
    np.testing.assert_allclose(x.mean(0), [0, 0.3, 1], atol=0.015)


def test_classes_are_drawn_by_their_probabilities():
    logits = Fed(floats([0, -np.inf, np.log(3)]) + 500)
    (x,) = run(*one_node("Multinomial", logits, sample_size=40000))
    assert x.dtype == np.int32 and 1 not in x
    np.testing.assert_allclose(np.bincount(x[0]) / x.size, [0.25, 0, 0.75], atol=0.015)


def test_dropout_scales_what_it_keeps():
    x = normal(300, 100)
    y, mask = run(*one_node("Dropout", Fed(x), np.float32(0.25), Fed(np.True_), outputs=2))
    np.testing.assert_allclose(y, x * mask / 0.75, rtol=1e-6)
    assert abs(mask.mean() - 0.75) < 0.015
