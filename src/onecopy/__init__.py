"""One copy of a dataset per machine, however many processes read it."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from onecopy._codec.shared_dict import SharedDict
from onecopy._codec.shared_list import SharedList
from onecopy._errors import OneCopyError
from onecopy._sharing import transport as _transport
from onecopy._sharing.adapters import register
from onecopy._sharing.api import share, unshare
from onecopy._sources import engines as _engines
from onecopy._sources.api import load, once, save
from onecopy._version import __version__ as __version__

if _TYPE_CHECKING:
    from onecopy import pyg as pyg
    from onecopy._changing.cache import Cache, cached
    from onecopy._changing.ring import Ring
    from onecopy._changing.writable import Locks, full, zeros
    from onecopy._loader.api import DataLoader as DataLoader
    from onecopy._loader.api import context as context
    from onecopy._loader.api import upgrade as upgrade
    from onecopy._memory.audit import audit as audit
    from onecopy._memory.job import usage as usage

# Imported on first use, because every spawned worker pays for each import.
_ON_DEMAND = {
    **dict.fromkeys(("DataLoader", "context", "upgrade"), "onecopy._loader.api"),
    **dict.fromkeys(("Cache", "cached"), "onecopy._changing.cache"),
    **dict.fromkeys(("Locks", "full", "zeros"), "onecopy._changing.writable"),
    "Ring": "onecopy._changing.ring",
    "audit": "onecopy._memory.audit",
    "usage": "onecopy._memory.job",
    "pyg": "onecopy.pyg",
}

# Without those that need an optional dependency.
__all__ = [
    "Cache",
    "Locks",
    "OneCopyError",
    "Ring",
    "SharedDict",
    "SharedList",
    "cached",
    "full",
    "load",
    "once",
    "register",
    "save",
    "share",
    "unshare",
    "zeros",
]


def __getattr__(name: str) -> object:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module 'onecopy' has no attribute {name!r}")
    from onecopy._optional import require

    module = require(_ON_DEMAND[name], f"onecopy.{name}")
    return module if name == "pyg" else getattr(module, name)


def __dir__() -> list[str]:
    """Without what cannot be imported here, which would make `help` fail."""
    from importlib.util import find_spec

    needs = {
        "onecopy._loader": "torch",
        "onecopy._memory": "psutil rich",
        "onecopy.pyg": "torch torch_geometric",
    }
    missing = tuple(layer for layer, libraries in needs.items() if not all(map(find_spec, libraries.split())))
    return sorted(
        {*globals(), *(name for name, module in _ON_DEMAND.items() if not module.startswith(missing))}
    )


_transport.install()
_engines.install()
