"""These tests call `share` and the garbage collector thousands of times."""

import gc

import pytest


@pytest.fixture(autouse=True)
def quick_collections():
    """Both look at every object, so this hides those of the imported libraries."""
    gc.freeze()
    yield
    gc.unfreeze()
