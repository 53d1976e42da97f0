"""PyTorch Geometric. Its graphs need no help, but InMemoryDataset keeps a copy of each one that is read."""

import weakref
from typing import Any

from torch_geometric.data import InMemoryDataset
from torch_geometric.data.data import BaseData
from torch_geometric.data.storage import BaseStorage

from onecopy._codec.collection import Collection
from onecopy._sharing.adapters import Adapter


class NoCache(Collection):
    """Takes the place of the list of cached graphs, and remembers none. By value it is None again."""

    def __init__(self) -> None:
        pass

    def __getitem__(self, index: int) -> None:
        return None

    def __setitem__(self, index: int, graph: object) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def _handle(self) -> tuple[Any, ...]:
        return NoCache, ()

    def _plain(self, session: object) -> None:
        return None


def _stop_caching(dataset: InMemoryDataset) -> None:
    vars(dataset)["_data_list"] = NoCache()


def _adopt_stores(graph: BaseData) -> None:
    """A storage points back weakly, and a copy of it still points at the shared graph."""
    for store in graph.stores:
        if "_parent" in vars(store):
            vars(store)["_parent"] = weakref.ref(graph)


def adapter_for(cls: type) -> Adapter | None:
    if issubclass(cls, InMemoryDataset):
        return Adapter(written=lambda _: ["_data_list"], settle=_stop_caching)
    if issubclass(cls, BaseData):
        return Adapter(holds_data=True, unsettle=_adopt_stores)
    return Adapter(holds_data=True) if issubclass(cls, BaseStorage) else None
