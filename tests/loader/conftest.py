"""Fixtures for the loader's tests."""

import pytest


@pytest.fixture(autouse=True)
def one_thread():
    """torch's thread pool does not survive a fork, which other tests rely on."""
    torch = pytest.importorskip("torch")
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(count)
