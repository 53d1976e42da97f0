"""Imports of libraries that may be missing."""

import importlib
from importlib.util import find_spec


class _OnDemand:
    """Stands for a module until it is used, so that the other tests of a file run without it."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith("_"):  # pytest looks for its marks in every global
            raise AttributeError(attribute)
        return getattr(importlib.import_module(self._name), attribute)


def optional(name):
    return importlib.import_module(name) if find_spec(name.partition(".")[0]) else _OnDemand(name)


HAS_TORCH = find_spec("torch") is not None
