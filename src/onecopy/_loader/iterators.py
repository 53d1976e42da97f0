"""Gives a loader's iterator the native collation, the gather, and its order as an array.

All of it hangs on the iterator, so the loader itself stays as a framework or the user made it.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from torch._C._autograd import _profiler_enabled
from torch.autograd import profiler
from torch.utils.data import dataloader

from onecopy._format.batch.stock import is_default_collate, is_on_plain_cpu, is_own
from onecopy._hooks import Patch, patch
from onecopy._loader.context import LoaderContext
from onecopy._loader.fetching import fetcher
from onecopy._loader.order import samplers
from onecopy._loader.order.index_sampler import IndexSampler, asked

_Base: Any = dataloader._BaseDataLoaderIter
# Others, such as torchdata's, ask their sampler and its iterator for their state.
_OWN_CLASSES = dataloader._SingleProcessDataLoaderIter, dataloader._MultiProcessingDataLoaderIter
# All that their `__next__` names, for as long as it only counts and labels a map-style dataset's batch.
_NAMES_IN_NEXT = frozenset(
    name
    for names in (
        "torch autograd profiler record_function _profile_name _sampler_iter _reset _next_data _num_yielded",
        "_dataset_kind _DatasetKind Iterable _IterableDataset_len_called _dataset _num_workers warnings warn",
    )
    for name in names.split()
)


def start(stock_init: Callable[..., None], iterator: Any, /, *args: Any, **kwargs: Any) -> None:
    """Run the `__init__` of the iterators' base, which comes before any fetcher, and add the fast paths."""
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
        if _has_known_next(iterator.__class__):
            iterator.__class__ = _unprofiled(iterator.__class__)


def _has_known_next(cls: Any) -> bool:
    method = cls.__next__
    return is_own(method, dataloader, "__next__") and _NAMES_IN_NEXT.issuperset(method.__code__.co_names)


@cache
def _unprofiled(cls: Any) -> type:
    """A subclass that labels its steps only for a profiler. A label takes as long as a small gather."""

    def __next__(self: Any) -> Any:
        if _profiler_enabled() or profiler._is_profiler_enabled or self._sampler_iter is None:
            return cls.__next__(self)
        batch = self._next_data()
        self._num_yielded += 1
        return batch

    return type(cls.__name__, (cls,), {"__next__": __next__, "__module__": cls.__module__})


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
