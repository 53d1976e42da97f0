"""A cache of samples that all processes fill and read."""

import builtins
import collections.abc
import copy
import struct
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from onecopy._format.pytypes.shared_object import Handle
from onecopy._mutable.base import MutableShared
from onecopy._mutable.cache.table import Table, table_size
from onecopy._mutable.record_store import STORE_SIZE, checked_budget, new_store_segment, record_store_of
from onecopy._shm.rendezvous import key_of, obtain
from onecopy._shm.segment import Segment
from onecopy._util.messages import printable, size_text, stack_level, type_text
from onecopy._util.public_names import public_in
from onecopy.errors import ArgumentError, CacheFullWarning, NoRoomError

_ABSENT = object()
_PADDING = bytes(8)


def _create(budget: int, topic: str = "") -> Segment:
    return new_store_segment(struct.pack("q", budget), table_size(budget), topic)


@public_in("onecopy")
class Cache(MutableShared, Table, collections.abc.Mapping[Any, Any]):
    """A mapping from ints, strings or tuples to any record, which any process fills and all read.

    When it is full it keeps what it has, and ignores new keys. Each read gives a private copy. With a `name`,
    all of a user's processes on the machine get the same cache.

    >>> cache = Cache(1 << 20)
    >>> cache["a", 1] = [1, 2]
    >>> cache["a", 1], cache.get(2), cache.hits, cache.misses
    ([1, 2], None, 1, 1)
    """

    def __init__(self, max_bytes: int, *, name: str | None = None) -> None:
        budget = checked_budget(max_bytes)
        if name is None:
            self._attach(_create(budget), None)
            return
        if not isinstance(name, str):
            raise ArgumentError(f"A Cache's name is a string, and not a {type_text(name)}.")
        what = f"make the cache {printable(name)}"
        self._attach(
            obtain(key_of("cache", name), what, lambda topic: _create(budget, topic), lambda found: found),
            name,
        )
        if self.max_bytes != budget:
            raise ArgumentError(
                f"The cache {printable(name)!r} exists with max_bytes={self.max_bytes}, and not {budget}. "
                "Give the same budget everywhere, or another name."
            )

    def _attach(self, segment: Segment, name: str | None) -> "Cache":
        self._records, self._name = record_store_of(segment), name
        self._open(self._records.mapping, self._records.source, STORE_SIZE)
        return self

    def __setitem__(self, key: Any, record: Any) -> None:
        self._store(key, record)

    def _store_and_copy(self, key: Any, record: Any) -> Any:
        """Store the record, and return a private copy of it, as a later hit would give."""
        encoded = self._store(key, record)
        return copy.deepcopy(record) if encoded is None else self._records.source.decode(encoded + _PADDING)

    def _store(self, key: Any, record: Any) -> builtins.bytes | None:
        """Store the record if it fits. Returns its bytes, or None if even its classes and keys did not."""
        records, encoded = self._records, None
        try:
            encoded = records.encode(record)
            with records.lock:
                self._put(key, encoded, records.growth)
        except NoRoomError as error:
            self._stop(key, str(error))
        return encoded

    def _stop(self, key: Any, cause: str) -> None:
        """Stop growing for good, because the machine is full. Only the first process to do so warns."""
        with self._records.lock:
            was_growing = self._records.growth.stop()
            self._delete(key)
        if was_growing:
            warnings.warn(
                f"A cache has stopped growing at {size_text(self.bytes)} of {size_text(self.max_bytes)}, and "
                f"ignores new keys. {cause}",
                CacheFullWarning,
                stack_level(),
            )

    def __delitem__(self, key: Any) -> None:
        with self._records.lock:
            if not self._delete(key):
                raise KeyError(key)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys())

    def __len__(self) -> int:
        if (count := self._stored_count()) is None:  # a writer is at work, or was killed
            with self._records.lock:
                count = self._stored_count()
        return len(self._keys()) if count is None else count

    @property
    def max_bytes(self) -> int:
        return self._header_stats().max_bytes

    @property
    def bytes(self) -> int:
        """How much of the budget is used."""
        return self._header_stats().used

    @property
    def hits(self) -> int:
        """Reads that found their key, in all processes together."""
        return self._header_stats().hits

    @property
    def misses(self) -> int:
        return self._header_stats().misses

    def __repr__(self) -> str:
        used = f"{size_text(self.bytes)} of {size_text(self.max_bytes)}"
        return f"<Cache of {len(self):,} records, {used}, {self.hits:,} hits, {self.misses:,} misses>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds an empty cache, so that a checkpoint does not carry the records."""
        return partial(Cache, name=self._name), (self.max_bytes,)

    def _handle(self) -> Handle:
        return Handle(_reopen, self._records.segment, (self._name,))


def _reopen(segment: Segment, name: str | None) -> Cache:
    return Cache.__new__(Cache)._attach(segment, name)


@public_in("onecopy.types")
class CachedDataset:
    """The dataset that cached() returns."""

    def __init__(self, dataset: Any, cache: Cache, transform: Callable[[Any], Any] | None) -> None:
        self.dataset, self.cache, self.transform = dataset, cache, transform

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        if getattr(index, "ndim", 0):  # one element would pass for an int, and get its sample
            raise ArgumentError("A cached dataset takes one index at a time, and not an array of them.")
        if (sample := self.cache.get(index, _ABSENT)) is _ABSENT:
            sample = self.dataset[index]
            # A copy on a miss too, or a transform that works in place would damage the dataset's own sample.
            sample = self.cache._store_and_copy(index, sample)
        return sample if self.transform is None else self.transform(sample)


@public_in("onecopy")
def cached(dataset: Any, max_bytes: int, *, transform: Callable[[Any], Any] | None = None) -> CachedDataset:
    """A dataset that keeps each `dataset[i]` for all workers and epochs, and applies `transform` afterwards.

    So `dataset` must give the same sample each time: put what is random in `transform`. The result has the
    attributes `dataset`, `cache` and `transform`.

    >>> squares = cached([number**2 for number in range(9)], 1 << 20, transform=float)
    >>> squares[3], squares[3], squares.cache.hits
    (9.0, 9.0, 1)
    """
    if not hasattr(dataset, "__len__") or not hasattr(dataset, "__getitem__"):
        raise ArgumentError(f"cached() needs a dataset with len() and [i], and not a {type_text(dataset)}.")
    if transform is not None and not callable(transform):
        raise ArgumentError(f"transform= must be a function of one sample, and not a {type_text(transform)}.")
    return CachedDataset(dataset, Cache(max_bytes), transform)
