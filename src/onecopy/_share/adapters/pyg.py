"""The adapter for PyTorch Geometric.

Its graphs recognise per-node lists by their type, so those must stay lists. InMemoryDataset caches each graph
that is read, so that cache is turned off.
"""

import weakref
from functools import cache
from typing import Any

from torch_geometric.data import InMemoryDataset
from torch_geometric.data.data import BaseData
from torch_geometric.data.storage import BaseStorage

from onecopy._format.pytypes.mutability import Voucher
from onecopy._format.pytypes.shared_object import Handle, SharedObject
from onecopy._hooks import Patch, patch
from onecopy._share.adapters.base import Adapter


class NoCache(SharedObject):
    """A stand-in for a dataset's list of cached graphs, which stores nothing. It pickles as None."""

    def __init__(self, origin: None = None) -> None:
        _keep_cache_off()

    def __getitem__(self, index: int) -> None:
        return None

    def __setitem__(self, index: int, graph: object) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def _handle(self) -> Handle:
        return Handle(NoCache, None)

    def _plain(self, session: object) -> None:
        return None


def _stop_caching(dataset: InMemoryDataset, exact: bool = False) -> None:
    vars(dataset)["_data_list"] = NoCache()


@cache
def _keep_cache_off() -> None:
    """Patch `dataset.data`, because reading it resets the cache to None, which would turn it on again."""
    data = InMemoryDataset.data

    def get(dataset: InMemoryDataset) -> Any:
        was_off = type(vars(dataset).get("_data_list")) is NoCache
        value = data.__get__(dataset)
        if was_off:
            _stop_caching(dataset)
        return value

    patch(Patch.PYG_DATA_PROPERTY, InMemoryDataset, "data", data.getter(get))


def _adopt_stores(graph: BaseData) -> None:
    """Point the weak back-references of a copied graph's storages at it, and not at the shared graph."""
    for store in graph.stores:
        if "_parent" in vars(store):
            vars(store)["_parent"] = weakref.ref(graph)


def adapter_for(cls: type) -> Adapter | None:
    if issubclass(cls, InMemoryDataset):
        return Adapter(
            written_attributes=lambda _: ["_data_list"], after_share=_stop_caching, needs_real_lists=False
        )
    if issubclass(cls, BaseData):
        return Adapter(holds_data=True, voucher=Voucher(), after_unshare=_adopt_stores, needs_real_lists=True)
    return Adapter(holds_data=True, voucher=Voucher()) if issubclass(cls, BaseStorage) else None
