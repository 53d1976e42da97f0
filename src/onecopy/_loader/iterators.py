"""Gives a loader's iterator the native collation, the gather, and its order as an array.

All of it hangs on the iterator, so the loader itself stays as a framework or the user made it.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from torch.utils.data import dataloader

from onecopy._format.batch.stock import is_default_collate, is_on_plain_cpu
from onecopy._hooks import Patch, patch
from onecopy._loader.context import LoaderContext
from onecopy._loader.fetching import fetcher
from onecopy._loader.order import samplers
from onecopy._loader.order.index_sampler import IndexSampler, asked

_Base: Any = dataloader._BaseDataLoaderIter
# Others, such as torchdata's, ask their sampler and its iterator for their state.
_OWN_CLASSES = dataloader._SingleProcessDataLoaderIter, dataloader._MultiProcessingDataLoaderIter


def start(stock_init: Callable[..., None], iterator: Any, /, *args: Any, **kwargs: Any) -> None:
    """Run the `__init__` of the iterators' base class, before any fetcher or worker exists, and add the fast paths."""
    if is_on_plain_cpu():
        samplers.install()
    asked(stock_init, iterator, *args, **kwargs)
    state = vars(iterator)
    if state.get("_auto_collation") and is_default_collate(state.get("_collate_fn")):
        state["_collate_fn"] = fetcher.collate
    is_by_index = state.get("_dataset_kind") == dataloader._DatasetKind.Map
    if is_by_index and type(iterator) in _OWN_CLASSES and type(state["_index_sampler"]) is not IndexSampler:
        as_arrays = state["_auto_collation"] and fetcher.takes_indices()
        state["_index_sampler"] = sampler = IndexSampler(state["_index_sampler"], as_arrays)
        state["_sampler_iter"] = sampler.continued(state["_sampler_iter"])


def _is_upgraded(loader: Any) -> bool:
    context = getattr(loader, "multiprocessing_context", None)
    return getattr(loader, "_onecopy_upgraded", False) or isinstance(context, LoaderContext)


def install() -> None:
    """Have the iterators of onecopy's loaders, and of no others, begin with `start`."""
    stock_init = _Base.__init__

    @wraps(stock_init)
    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        if _is_upgraded(args[0] if args else kwargs.get("loader")):
            start(stock_init, self, *args, **kwargs)
        else:
            stock_init(self, *args, **kwargs)

    patch(Patch.LOADER_ITERATOR, _Base, "__init__", __init__)
