"""Helpers for the tests of load()'s text readers."""

from contextlib import contextmanager

import pytest

from onecopy._files import text
from onecopy._files.readers.json import reader


@contextmanager
def small_windows(chunk=40):
    """Makes small files cross every boundary that huge ones do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_CHUNK", chunk)
        patch.setattr(text, "STREAMED_TEXT", 4 * chunk)
        patch.setattr(reader, "STREAMED_TEXT", 4 * chunk)
        patch.setattr(reader, "_SHORTEST_TAIL", chunk // 4)
        yield
