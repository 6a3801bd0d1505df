import os

import pytest
import torch

# Two workers share two cores, and networks this small gain nothing from a second thread.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def minari_store(tmp_path_factory):
    """Keeps the tests, and the commands that they start, out of the user's Minari store."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINARI_DATASETS_PATH", os.fspath(tmp_path_factory.mktemp("minari")))
        patch.setenv("XDG_CACHE_HOME", os.fspath(tmp_path_factory.mktemp("cache")))
        yield
