"""Imports what needs an optional dependency, and names the extra that installs it."""

import sys
from importlib import import_module
from typing import Any

from onecopy.errors import MissingLibraryError

_EXTRAS = {
    "torch": "torch",
    "torch_geometric": "pyg",
    "h5py": "formats",
    "safetensors": "formats",
    "psutil": "doctor",
    "rich": "doctor",
}


def require(module: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        library = str(error.name).partition(".")[0]
        if library not in _EXTRAS:
            raise
        raise missing(library, purpose, _EXTRAS[library]) from None


def missing(library: str, purpose: str, extra: str) -> MissingLibraryError:
    return MissingLibraryError(
        f'{purpose} needs {library}. Install it, or the extra: pip install ".[{extra}]" in onecopy\'s folder.'
    )


def derives_from(cls: type, module: str, name: str) -> bool:
    """Whether `cls` is a subclass of `module.name`. False if that module is not imported, or only in part."""
    base = getattr(sys.modules.get(module), name, None)
    return base is not None and issubclass(cls, base)
