"""Every use of torch's private names. Where one is missing, batches still arrive, only more slowly."""

import sys
from collections.abc import Callable
from typing import Any

import torch

_STOCK = "torch.utils.data._utils"


def is_worker_loop(target: object) -> bool:
    """torch's, or a fork of it such as torchdata's."""
    return getattr(target, "__name__", None) == "_worker_loop"


def failure_for(target: object) -> Callable[[Any], Any] | None:
    """Makes the message that raises the current exception in a batch's place."""
    wrapper = getattr(sys.modules.get(_STOCK), "ExceptionWrapper", None)
    if wrapper is None or getattr(target, "__module__", None) != f"{_STOCK}.worker":
        return None
    return lambda message: (message[0], wrapper(where="while a DataLoader worker was sending its batch"))


def serve_collation(new_storage: Callable[[int], torch.UntypedStorage]) -> None:
    """torch's collation and PyG's both ask `_new_shared` for their output."""
    stock = getattr(torch.UntypedStorage, "_new_shared", None)
    if stock is None:
        return

    def new_shared(cls: type, size: int, *, device: Any = "cpu") -> Any:
        is_on_cpu = (device if type(device) is torch.device else torch.device(device)).type == "cpu"
        return new_storage(size) if is_on_cpu else stock(size, device=device)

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
    return getattr(loader, "persistent_workers", False) and getattr(loader, "_iterator", None) is not None


def is_called_by_a_loader() -> bool:
    """Whether the caller's caller is a loader's iterator. Anyone else expects all of a real queue."""
    base = getattr(torch.utils.data.dataloader, "_BaseDataLoaderIter", ())
    return isinstance(sys._getframe(2).f_locals.get("self"), base)


def note_parts(batch: Any, count: int, slices: object, increments: object, nodes: list[int] | None) -> None:
    """What a PyG batch needs to take itself apart again."""
    batch._num_graphs, batch._slice_dict, batch._inc_dict = count, slices, increments
    if nodes is not None:
        batch._store._num_nodes = nodes
