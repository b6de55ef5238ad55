"""A model's names stay text in the generated code, the cache, profiles and traces."""

import json
import logging

import numpy as np
import onnx
import pytest

import nativert
from tests.model.models import LOOKUP, TABLE, assert_close, normal

NAME = "a\"'\\ {0} %s @x;\n\0\x1b[2J\u202e é"
IDS, ROWS = np.array([3, 0, 39]), normal(3, 32)


@pytest.fixture
def path(tmp_path):
    proto = onnx.compose.add_prefix(onnx.load_from_string(LOOKUP), NAME)
    for value in proto.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = f"{NAME}batch"
    onnx.save(proto, tmp_path / "odd.onnx")
    return tmp_path / "odd.onnx"


def is_plain(text):
    return text.replace("\n", "").isprintable()


def test_a_cold_and_a_warm_start_keep_the_names(path):
    for compiles in 1, 0:
        model = nativert.load(path)
        for _ in range(5):
            outputs = model.run({f"{NAME}ids": IDS, f"{NAME}x": ROWS})
            assert_close(outputs[f"{NAME}sum"], TABLE[IDS] + ROWS)
        assert model.statistics().compiles == compiles


def test_a_profile_and_its_trace_hold_them_as_text(path, tmp_path):
    profile = nativert.load(path, fuse=False).profile({f"{NAME}ids": IDS, f"{NAME}x": ROWS})
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert any("look" in event["name"] for event in events)
    assert "look" in str(profile) and is_plain(str(profile))


@pytest.mark.parametrize(
    "arguments", [(IDS + 1, ROWS), (IDS[:2], ROWS), (IDS, ROWS[0]), (IDS, ROWS[:, :5]), (IDS,)]
)
def test_an_error_has_no_control_codes(path, arguments):
    with pytest.raises(nativert.Error) as caught:
        nativert.load(path)(*arguments)
    assert is_plain(str(caught.value))


def test_the_log_has_no_control_codes(path, caplog):
    caplog.set_level(logging.DEBUG, "nativert")
    model = nativert.load(path, cache=False)
    model(IDS, ROWS), model(IDS[:0], ROWS[:0])
    assert caplog.messages and all(map(str.isprintable, caplog.messages))
