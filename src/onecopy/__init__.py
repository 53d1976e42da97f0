"""One copy of a dataset per machine, however many processes read it."""

import sys as _sys
from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from onecopy import _hooks, _legacy
from onecopy import errors as errors
from onecopy import types as types
from onecopy._files.api import load, save
from onecopy._format.lazy.shared_dict import SharedDict
from onecopy._format.lazy.shared_list import SharedList
from onecopy._format.lazy.shared_set import SharedSet
from onecopy._once.api import once, once_as
from onecopy._share.adapters.registry import register
from onecopy._share.api import share, unshare
from onecopy._transport import forking_pickler as _forking_pickler
from onecopy._transport import ray_joblib as _ray_joblib
from onecopy._version import __version__ as __version__
from onecopy.errors import OneCopyError

if _TYPE_CHECKING:
    from onecopy import pyg as pyg
    from onecopy._doctor.audit.api import audit as audit
    from onecopy._doctor.measure.job import usage as usage
    from onecopy._loader.api import DataLoader as DataLoader
    from onecopy._loader.api import context as context
    from onecopy._loader.api import upgrade as upgrade
    from onecopy._mutable.arrays import full, zeros
    from onecopy._mutable.cache.api import Cache, cached
    from onecopy._mutable.locks import Locks
    from onecopy._mutable.ring.api import Ring
    from onecopy._run.api import enable
    from onecopy._verify.api import verify

# Imported on first use, because every spawned worker pays for each import.
_ON_DEMAND = {
    **dict.fromkeys(("DataLoader", "context", "upgrade"), "onecopy._loader.api"),
    **dict.fromkeys(("Cache", "cached"), "onecopy._mutable.cache.api"),
    **dict.fromkeys(("full", "zeros"), "onecopy._mutable.arrays"),
    "Locks": "onecopy._mutable.locks",
    "Ring": "onecopy._mutable.ring.api",
    "audit": "onecopy._doctor.audit.api",
    "usage": "onecopy._doctor.measure.job",
    "enable": "onecopy._run.api",
    "verify": "onecopy._verify.api",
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
    "SharedSet",
    "cached",
    "enable",
    "full",
    "load",
    "once",
    "once_as",
    "register",
    "save",
    "share",
    "unshare",
    "verify",
    "zeros",
]


def __getattr__(name: str) -> object:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module 'onecopy' has no attribute {name!r}")
    from onecopy._util.optional import require

    module = require(_ON_DEMAND[name], f"onecopy.{name}")
    return module if name == "pyg" else getattr(module, name)


def __dir__() -> list[str]:
    """Without what cannot be imported here, which would make `help` fail."""
    from importlib.util import find_spec

    needs = {
        "onecopy._loader": "torch",
        "onecopy._doctor": "psutil rich",
        "onecopy.pyg": "torch torch_geometric",
    }
    missing = tuple(layer for layer, libraries in needs.items() if not all(map(find_spec, libraries.split())))
    return sorted(
        {*globals(), *(name for name, module in _ON_DEMAND.items() if not module.startswith(missing))}
    )


_legacy.install()
_ray_joblib.install()
_hooks.when_active(_forking_pickler.install)

# The modules that write data are imported now, and not on first use: objects that are made once the data is
# loaded fill gaps in its memory, and keep those blocks from going back to the system. A spawned child mostly
# only reads, and skips them (Probe.SPAWNED_CHILD).
if not any("from multiprocessing." in _argument for _argument in _sys.orig_argv):
    for _module in "_share.share", "_once.build", "_files.load", "_os.memory_limits", "_transport.message":
        _import_module(f"onecopy.{_module}")
