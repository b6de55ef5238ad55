import gc

import pytest

from tests.cache import models


@pytest.fixture
def path(tmp_path):
    return models.save(tmp_path / "net.onnx", models.weight())


@pytest.fixture(autouse=True)
def _quick_collections():
    """These tests collect often, and need not go over what other tests have left."""
    gc.freeze()
    yield
    gc.unfreeze()
