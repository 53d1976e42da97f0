"""The classes of onecopy's results, and the other names that its pickles refer to.

Each is imported on first use, because some need an optional dependency. Those under TYPE_CHECKING are for
annotations and `isinstance`. No name may ever go away: if its code moves, change `_MODULES`.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

if _TYPE_CHECKING:
    from onecopy._doctor.audit.api import Audit as Audit
    from onecopy._doctor.audit.findings import Finding as Finding
    from onecopy._doctor.audit.listing import Placement as Placement
    from onecopy._doctor.measure.usage import Process as Process
    from onecopy._doctor.measure.usage import Usage as Usage
    from onecopy._format.lazy.object_array import SharedObjectArray as SharedObjectArray
    from onecopy._mutable.cache.api import CachedDataset as CachedDataset
    from onecopy._mutable.ring.api import Snapshot as Snapshot
    from onecopy._mutable.ring.refill import Refill as Refill
    from onecopy._verify.result import Verification as Verification

# Without those that need an optional dependency.
__all__ = ["CachedDataset", "Refill", "SharedObjectArray", "Snapshot", "Verification"]

_MODULES = {
    "SharedKeys": "_format.lazy.dict_views",
    "SharedValues": "_format.lazy.dict_views",
    "SharedItems": "_format.lazy.dict_views",
    "SharedObjectArray": "_format.lazy.object_array",
    "NodeRef": "_format.lazy.node_types",
    "SharedColumn": "_share.adapters.pandas_column",
    "SharedObjectDtype": "_share.adapters.pandas_column",
    "Lost": "_shm.lost",
    "CachedDataset": "_mutable.cache.api",
    "Snapshot": "_mutable.ring.api",
    "Refill": "_mutable.ring.refill",
    "LoaderContext": "_loader.context",
    "GraphDataset": "_loader.pyg.loader",
    "identity_collate": "_loader.pyg.loader",
    "Audit": "_doctor.audit.api",
    "Finding": "_doctor.audit.findings",
    "Placement": "_doctor.audit.listing",
    "Usage": "_doctor.measure.usage",
    "Process": "_doctor.measure.usage",
    "ProcessStatus": "_doctor.measure.process_memory",
    "ProcessPages": "_doctor.measure.process_memory",
    "Verification": "_verify.result",
    "remote_error": "_util.remote_errors",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'onecopy.types' has no attribute {name!r}")
    from onecopy._util.optional import require

    return getattr(require(f"onecopy.{_MODULES[name]}", f"onecopy.types.{name}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
