import pytest

from helpers.text_files import small_windows


@pytest.fixture
def tiny_windows():
    with small_windows():
        yield
