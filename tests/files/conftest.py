import pytest

from helpers.text_files import small_windows
from onecopy import load


@pytest.fixture
def tiny_windows():
    with small_windows():
        yield


@pytest.fixture
def read(tmp_path):
    """Saves the content as a file, and returns its rows."""

    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(load(tmp_path / name, **options))

    return read
