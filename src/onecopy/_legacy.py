"""Opens the pickles and saved files of release 0.1.0, which name private modules that have since moved.

Pickle imports `onecopy` before any module inside it, so stand-ins in `sys.modules` are enough. Later releases
write public paths only, so this table does not grow.
"""

import sys
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from onecopy import errors

# For each old module, the paths under `onecopy` of what it had. "old=new" marks a change of name.
_MOVED = {
    "_changing.cache": ["cached", "types.CachedDataset", "_legacy._empty_cache", "Cache"],
    "_changing.refill": ["types.Refill"],
    "_changing.ring": ["types.Snapshot", "_legacy._empty_ring", "Ring", "_Records=Ring"],
    "_changing.table": ["Table=Cache"],
    "_changing.writable": ["zeros", "full", "Locks"],
    "_codec.node_types": ["_Link=types.NodeRef"],
    "_codec.object_array": ["types.SharedObjectArray"],
    "_codec.shared_dict": ["SharedDict", "types.SharedKeys", "types.SharedValues", "types.SharedItems"],
    "_codec.shared_list": ["SharedList"],
    "_loader.graph_loader": ["Graphs=types.GraphDataset", "_as_it_is=types.identity_collate"],
    "_loader.loader_context": ["types.LoaderContext"],
    "_memory.audit": ["audit", "types.Audit"],
    "_memory.figures": ["types.Usage", "types.Process"],
    "_memory.findings": ["types.Finding"],
    "_memory.job": ["usage"],
    "_memory.procfs": ["Status=types.ProcessStatus", "Pages=types.ProcessPages"],
    "_segment.handles": ["types.Lost"],
    "_sharing.adapters": ["register"],
    "_sharing.adapters.pandas_column": ["types.SharedColumn", "types.SharedObjectDtype"],
    "_sharing.api": ["share", "unshare"],
    "_sources.api": ["once", "load", "save"],
    "_sources.failures": ["_like=types.remote_error", "errors.BuilderTraceback"],
}


def _empty_ring(capacity: int, max_bytes: int | None) -> Any:
    """What the pickle of a Ring called in 0.1.0."""
    return _resolve("Ring")(capacity, max_bytes=max_bytes)


def _empty_cache(max_bytes: int, name: str | None) -> Any:
    """What the pickle of a Cache called in 0.1.0."""
    return _resolve("Cache")(max_bytes, name=name)


def _resolve(path: str) -> Any:
    found = sys.modules["onecopy"]
    for name in path.split("."):
        found = getattr(found, name)
    return found


def _find(module: str, name: str) -> Any:
    for entry in _MOVED.get(module, ()):
        old_name, _, path = entry.rpartition("=")
        if name == (old_name or path.rpartition(".")[2]):
            return _resolve(path)
    raise AttributeError(f"module 'onecopy.{module}' has no attribute {name!r}")


def install() -> None:
    """Put a stand-in under each old name. `_loader` is still a package, and so needs none."""
    packages = {module.partition(".")[0] for module in _MOVED} - {"_loader"}
    for module in *packages, *_MOVED:
        stand_in = sys.modules[f"onecopy.{module}"] = ModuleType(f"onecopy.{module}")
        vars(stand_in).update(
            __getattr__=partial(_find, module), __spec__=ModuleSpec(stand_in.__name__, None)
        )
    sys.modules["onecopy._errors"] = vars(sys.modules["onecopy"])["_errors"] = errors
