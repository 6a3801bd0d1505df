import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def minari_store(tmp_path_factory):
    """Keeps the tests, and the commands that they start, out of the user's Minari store."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINARI_DATASETS_PATH", os.fspath(tmp_path_factory.mktemp("minari")))
        yield
