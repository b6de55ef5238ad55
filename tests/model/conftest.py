import pytest

import nativert
from tests.model import models


@pytest.fixture(scope="module")
def mlp():
    with nativert.load(models.MLP, cache=False) as model:
        yield model


@pytest.fixture(scope="module")
def lookup():
    with nativert.load(models.LOOKUP, cache=False) as model:
        yield model
