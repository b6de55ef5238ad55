import importlib
from pathlib import Path

import pytest


@pytest.fixture
def example(monkeypatch):
    """Imports an example as its own folder would see it."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module
