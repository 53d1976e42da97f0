"""Every use of torch's private names. Where one is missing, batches still arrive, only more slowly."""

import sys
from collections.abc import Callable
from typing import Any

import torch

_STOCK = "torch.utils.data._utils"
_FILLING_ALL = f"{_STOCK}.collate", "torch_geometric.data.collate"


def is_worker_loop(target: object) -> bool:
    """torch's, or a fork of it such as torchdata's."""
    return getattr(target, "__name__", None) == "_worker_loop"


def failure_for(target: object) -> Callable[[Any], Any] | None:
    """Makes the message that raises the current exception in a batch's place."""
    wrapper = getattr(sys.modules.get(_STOCK), "ExceptionWrapper", None)
    module, where = getattr(target, "__module__", None), "while a DataLoader worker was sending its batch"
    if wrapper is not None and module == f"{_STOCK}.worker":
        return lambda message: (message[0], wrapper(where=where))
    if wrapper is not None and module == "torchdata.stateful_dataloader.worker":
        return lambda message: (message[0], (wrapper(where=where), *message[1][1:]))
    return None


def serve_collation(new_storage: Callable[[int], torch.UntypedStorage]) -> None:
    """torch's collation and PyG's both ask `_new_shared` for their output."""
    stock = getattr(torch.UntypedStorage, "_new_shared", None)
    if stock is None:
        return

    def new_shared(cls: type, size: int, *, device: Any = "cpu") -> Any:
        is_on_cpu = (device if type(device) is torch.device else torch.device(device)).type == "cpu"
        if not is_on_cpu:
            return stock(size, device=device)
        storage, caller = new_storage(size), sys._getframe(1)
        if caller.f_globals.get("__name__") == "torch.storage" and caller.f_back is not None:
            caller = caller.f_back
        if caller.f_globals.get("__name__") not in _FILLING_ALL:  # others may count on zeros
            torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).zero_()
        return storage

    torch.UntypedStorage._new_shared = classmethod(new_shared)  # type: ignore[method-assign,assignment]


def shortcut_fetching(gather: Callable[[Any, Any], Any]) -> None:
    """`gather(dataset, indices)` may give a batch that stock collation would make, or None."""
    fetcher = getattr(sys.modules.get(f"{_STOCK}.fetch"), "_MapDatasetFetcher", None)
    collate = sys.modules.get(f"{_STOCK}.collate")
    by_type, for_tensors = (
        getattr(collate, "default_collate_fn_map", {}),
        getattr(collate, "collate_tensor_fn", 0),
    )
    if fetcher is None:
        return
    stock = fetcher.fetch

    def fetch(self: Any, indices: Any) -> Any:
        is_stock = (
            getattr(self, "auto_collation", False)
            and getattr(self, "collate_fn", None) is torch.utils.data.default_collate
            and by_type.get(torch.Tensor) is for_tensors
            and tuple not in by_type
        )
        batch = gather(self.dataset, indices) if is_stock else None
        return stock(self, indices) if batch is None else batch

    fetcher.fetch = fetch


def has_lasting_workers(loader: object) -> bool:
    """Persistent ones, or those that torchdata's `state_dict` has started for the first epoch."""
    will_last = getattr(loader, "persistent_workers", False) or getattr(
        loader, "_initial_iter_for_state_dict", False
    )
    return will_last and getattr(loader, "_iterator", None) is not None


def is_called_by_a_loader() -> bool:
    """Whether the caller's caller is a loader's iterator. Anyone else expects all of a real queue."""
    base = getattr(torch.utils.data.dataloader, "_BaseDataLoaderIter", ())
    return isinstance(sys._getframe(2).f_locals.get("self"), base)


def note_parts(batch: Any, count: int, slices: object, increments: object, nodes: list[int] | None) -> None:
    """What a PyG batch needs to take itself apart again."""
    batch._num_graphs, batch._slice_dict, batch._inc_dict = count, slices, increments
    if nodes is not None:
        batch._store._num_nodes = nodes
