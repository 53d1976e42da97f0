"""The loader's uses of torch's private names, and the private attributes that it sets on a PyG batch.

Where one of torch's names is missing, batches still arrive, only more slowly.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import torch

from onecopy._hooks import Patch, Probe, callers, patch

_STOCK = "torch.utils.data._utils"
_PYG = "torch_geometric.data.collate"


class _Collation(threading.local):
    """Whether this thread is inside a function that writes every byte of the memory that it asks for."""

    fills_its_output = False


_collation = _Collation()


def is_worker_loop(target: object) -> bool:
    """Whether `target` is the main loop of torch's workers, or of a fork of them such as torchdata's."""
    return getattr(target, "__name__", None) == "_worker_loop"  # Probe.WORKER_LOOP


def error_message_maker(target: object) -> Callable[[Any], Any] | None:
    """A function that turns a batch's message into one that raises the current exception in the trainer.

    None for a worker loop whose messages have an unknown form.
    """
    wrapper = getattr(sys.modules.get(_STOCK), "ExceptionWrapper", None)
    module, where = getattr(target, "__module__", None), "while a DataLoader worker was sending its batch"
    if wrapper is None:
        return None

    def for_torch(message: Any) -> Any:
        index, *_ = message
        return index, wrapper(where=where)

    def for_torchdata(message: Any) -> Any:
        index, (_batch, *rest), *_ = message
        return index, (wrapper(where=where), *rest)

    if module == f"{_STOCK}.worker":
        return for_torch
    return for_torchdata if module == "torchdata.stateful_dataloader.worker" else None


def patch_collation(new_storage: Callable[[int], torch.UntypedStorage]) -> None:
    """Make collation take its output's memory from `new_storage`.

    torch's collation and PyG's both ask `_new_shared` for it.
    """
    stock = getattr(torch.UntypedStorage, "_new_shared", None)
    if stock is None:
        return

    def new_shared(cls: type, size: int, *, device: Any = "cpu") -> Any:
        is_on_cpu = (device if type(device) is torch.device else torch.device(device)).type == "cpu"
        if not is_on_cpu:
            return stock(size, device=device)
        storage = new_storage(size)
        if not _collation.fills_its_output:  # others may count on zeros
            torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).zero_()
        return storage

    patch(Patch.TORCH_NEW_SHARED, torch.UntypedStorage, "_new_shared", classmethod(new_shared))
    module = sys.modules.get(f"{_STOCK}.collate")
    by_type = getattr(module, "default_collate_fn_map", {})
    if torch.Tensor in by_type and by_type[torch.Tensor] is getattr(module, "collate_tensor_fn", None):
        by_type[torch.Tensor] = _filling_its_output(by_type[torch.Tensor])
    if collate := getattr(sys.modules.get(_PYG), "_collate", None):
        patch(Patch.COLLATE_FUNCTIONS, sys.modules[_PYG], "_collate", _filling_its_output(collate))


def _filling_its_output(collate: Callable[..., Any]) -> Callable[..., Any]:
    """A wrapper under which new storages are not zeroed, which would cost a pass over each batch."""

    @wraps(collate)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        outer, _collation.fills_its_output = _collation.fills_its_output, True
        try:
            return collate(*args, **kwargs)
        finally:
            _collation.fills_its_output = outer

    wrapper.onecopy_wraps = collate  # type: ignore[attr-defined]
    return wrapper


def has_lasting_workers(loader: object) -> bool:
    """Whether the loader has persistent workers, or ones that torchdata's `state_dict` has started."""
    is_persistent = getattr(loader, "persistent_workers", False)
    will_last = is_persistent or getattr(loader, "_initial_iter_for_state_dict", False)
    return will_last and getattr(loader, "_iterator", None) is not None  # Probe.LASTING_WORKERS


def is_called_by_a_loader() -> bool:
    """Whether the caller's caller is a loader's iterator. Any other code needs a real queue or event."""
    base = getattr(torch.utils.data.dataloader, "_BaseDataLoaderIter", ())
    caller = next(callers(Probe.LOADER_QUEUES, skipped=1), None)
    return caller is not None and isinstance(caller.f_locals.get("self"), base)


def set_unbatching_info(
    batch: Any, count: int, slices: object, increments: object, nodes: list[int] | None
) -> None:
    """Set the attributes that a PyG batch needs to take itself apart again."""
    batch._num_graphs, batch._slice_dict, batch._inc_dict = count, slices, increments
    if nodes is not None:
        batch._store._num_nodes = nodes


def free_sent_storages() -> None:
    """Drop torch's records of the storages that were sent to another process and have died since.

    In torch 2.6 up to 128 of them each keep a storage's attributes, and with those a batch's memory.
    """
    with suppress(AttributeError):
        cache: Any = torch.multiprocessing.reductions.shared_cache  # Probe.SENT_STORAGES
        with cache.lock:
            cache.free_dead_references()
