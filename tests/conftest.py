import os
import tempfile
from pathlib import Path

import pytest

# onnxruntime, which the tests compare with, would otherwise report its use over the network.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def _shared_cache(tmp_path_factory):
    """For fixtures that outlive a test. Nothing may touch the user's own cache."""
    os.environ["NATIVERT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("NATIVERT_CACHE_MB", None)


@pytest.fixture(autouse=True)
def cache_folder(_shared_cache, monkeypatch):
    """Each test starts with an empty cache, so that none depends on those before it."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        monkeypatch.setenv("NATIVERT_CACHE_DIR", folder)
        yield Path(folder)
