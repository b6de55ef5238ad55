"""Small random models, exported straight from transformers, against torch."""

import numpy as np
import pytest

from nativert import load
from tests.frontends.pt2.exporting import export, to_numpy, torch

transformers = pytest.importorskip("transformers")
pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore")]

SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "vocab_size": 99}
SMALL |= {"intermediate_size": 48, "use_cache": False}


def mask(batch, length):
    return (torch.arange(length) < length - torch.arange(batch)[:, None]).long()


def text(batch, length):
    return {"input_ids": torch.randint(99, (batch, length)), "attention_mask": mask(batch, length)}


def translation(batch, length):
    return text(batch, length) | {"decoder_input_ids": torch.randint(99, (batch, length - 2))}


def audio(batch, length):
    samples = length * 40
    return {"input_values": torch.randn(batch, samples), "attention_mask": mask(batch, samples)}


def image(batch, _):
    return {"pixel_values": torch.randn(batch, 3, 32, 32)}


ARCHITECTURES = {
    "MixtralForCausalLM": (text, SMALL | {"num_key_value_heads": 2, "num_local_experts": 4}),
    "T5ForConditionalGeneration": (translation, SMALL | {"d_ff": 48, "num_layers": 1}),
    "Wav2Vec2ForCTC": (
        audio,
        SMALL | {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)},
    ),
    "SwinForImageClassification": (
        image,
        {"image_size": 32, "embed_dim": 16, "depths": [2], "num_heads": [2], "window_size": 4},
    ),
    "MobileNetV2ForImageClassification": (
        image,
        {"depth_multiplier": 0.25, "initializer_range": 0.3},
    ),
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture_matches_torch_at_other_sizes(name):
    torch.manual_seed(0)
    (inputs, options), kind = ARCHITECTURES[name], getattr(transformers, name)
    module, example = kind(kind.config_class(**options)).eval(), inputs(3, 8)
    dynamic = [(0, 1) if x.ndim == 2 else (0,) for x in example.values()]
    model = load(export(module, kwargs=example, dynamic=dynamic))
    for kwargs in (inputs(2, 11), inputs(1, 5)):
        with torch.no_grad():
            expected = to_numpy(dict(module(**kwargs)))
        actual = model(**to_numpy(kwargs))
        assert list(actual) == list(expected)
        for key, value in expected.items():
            assert np.linalg.norm(actual[key] - value) < 1e-4 * np.linalg.norm(value), key
    assert model.statistics().host_steps == 0
