"""A rolling buffer of records, and snapshots of it."""

import builtins
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsIndex

from onecopy._format.pytypes.shared_object import Collection, Handle
from onecopy._mutable.base import MutableShared
from onecopy._mutable.record_store import RecordStore, checked_budget, new_store_segment, record_store_of
from onecopy._mutable.ring.log import Log, LogState
from onecopy._os.file_ranges import RangeLocks
from onecopy._os.syscall_errors import growth_error
from onecopy._shm.byte_locks import Lock, new_range_locks
from onecopy._shm.segment import Segment
from onecopy._util.arguments import whole_number
from onecopy._util.messages import size_text
from onecopy._util.public_names import public_in
from onecopy.errors import ArgumentError, LostError, OneCopyError

if TYPE_CHECKING:
    from onecopy._mutable.ring.refill import Refill, Refiller

_BATCH_BYTES = 1 << 20  # appended each time that the writers' lock is acquired
_INDEX_ENTRY = 8


class _RingReader(MutableShared, Collection):
    """The base of Ring and Snapshot: a sequence that reads its records from a log."""

    _records: RecordStore
    _log: Log

    def _attach(self, segment: Segment) -> None:
        self._records = record_store_of(segment)
        self._log = Log(self._records.mapping, self._records.locks)

    def __len__(self) -> int:
        raise NotImplementedError

    def _read(self, index: int) -> object:
        """The encoded record at this index, or None if the index is out of range."""
        raise NotImplementedError

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            snapshot = self._snapshot()
            return [snapshot[each] for each in range(len(snapshot))[index]]
        index = operator.index(index)
        record = self._read(index) if -(1 << 62) < index < 1 << 62 else None  # the log takes an int64
        if record is None:
            raise IndexError(
                f"index {index} is out of range for a {type(self).__name__} of {len(self)} records"
            )
        return self._records.source.decode(record)

    def __iter__(self) -> Iterator[Any]:
        snapshot = self._snapshot()
        return map(snapshot.__getitem__, range(len(snapshot)))

    def batch(self, indices: Iterable[SupportsIndex]) -> Any:
        """`default_collate([ring[i] for i in indices])`, without making the records. It needs torch."""
        from onecopy._format.batch.collate import batch_of

        return batch_of(self, indices)

    def _column(self, indices: Any) -> Any:
        if type(self).__getitem__ is not _RingReader.__getitem__:
            return None
        records = list(map(self._read, indices))
        return self._records.source.column(records) if all(records) else None

    def _snapshot(self) -> "Snapshot":
        raise NotImplementedError

    def _type(self) -> type:
        return list


@public_in("onecopy.types")
class Snapshot(_RingReader):
    """A ring's records at one moment. It keeps their memory for as long as any process holds it."""

    def __init__(self, segment: Segment, state: tuple[int, int, int, int] | None = None) -> None:
        self._attach(segment)
        range_locks = new_range_locks(segment)
        with self._records.lock:
            self._state = self._log.state() if state is None else LogState(*state)
            if not self._log.lock_range(range_locks, *self._state):
                raise LostError(
                    "This snapshot's records were dropped before it arrived. "
                    "Keep it in the sender until then."
                )
        self._first, self._count = self._state.first, self._state.end - self._state.first
        weakref.finalize(self, _release_range, [range_locks], self._records, self._log).atexit = False

    def __len__(self) -> int:
        return self._count

    def _read(self, index: int) -> object:
        is_there = -self._count <= index < self._count
        return self._log.read(self._first + index % self._count, True) if is_there else None

    def _snapshot(self, memo: object = None) -> "Snapshot":
        return self

    __copy__ = __deepcopy__ = _snapshot

    def __repr__(self) -> str:
        return f"<Snapshot of {len(self):,} records>"

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    def _handle(self) -> Handle:
        return Handle(Snapshot, self._records.segment, (tuple(self._state),))


def _release_range(owners: list[RangeLocks], records: RecordStore, log: Log) -> None:
    """A snapshot's finalizer: release its range locks, and free the records that only it kept.

    It may run inside any code, so it never waits. If it cannot free the records, a later append does.
    """
    owners.clear()  # the locks end with the last reference to their owner, which is why that comes in a list
    with suppress(OSError), Lock(records.locks, 0, False) as has_lock:
        if has_lock:
            log.free_dropped()


@public_in("onecopy")
class Ring(_RingReader):
    """A rolling buffer of records of any size and shape, and a map-style dataset.

    Index 0 is the oldest record, and adding to a full ring drops it. `max_bytes` bounds its size too.
    Any process that holds the ring may read and add, and a reader sees whole records only.

    >>> ring = Ring(3)
    >>> ring.extend({"step": step} for step in range(5))
    >>> len(ring), ring[0]
    (3, {'step': 2})
    """

    _refiller: "Refiller | None" = None

    def __init__(self, capacity: int, *, max_bytes: int | None = None) -> None:
        header = Log.new_header(
            whole_number(capacity, "capacity"), 0 if max_bytes is None else checked_budget(max_bytes)
        )
        self._attach(new_store_segment(header))

    @property
    def capacity(self) -> int:
        return self._log.capacity

    @property
    def max_bytes(self) -> int | None:
        return self._log.max_bytes or None

    @property
    def bytes(self) -> int:
        """The size of the records that it has now."""
        state = self._log.state()
        return state.data_end - state.data_first

    def __len__(self) -> int:
        return self._log.record_count()

    def _read(self, index: int) -> object:
        return self._log.read_newest(index)

    def append(self, record: Any) -> None:
        """Store a copy of `record` as the newest."""
        self._append_encoded([self._encode(record)])

    def extend(self, records: Iterable[Any]) -> None:
        """If one cannot be stored, those before it have been, as with a list."""
        self._extend_encoded(map(self._encode, records))

    def _encode(self, record: Any) -> "builtins.bytes":
        encoded = self._records.encode(record)
        if 0 < (limit := self._log.max_bytes) < len(encoded):
            raise ArgumentError(
                f"A record of {len(encoded):,} bytes cannot fit in a ring with max_bytes={limit:,}. "
                "Raise that."
            )
        return encoded

    def _extend_encoded(self, records: "Iterable[builtins.bytes]") -> None:
        batch, size = [], 0
        try:
            for record in records:
                batch.append(record)
                if (size := size + len(record)) >= _BATCH_BYTES:
                    full, batch, size = batch, [], 0
                    self._append_encoded(full)
        finally:
            if batch:
                self._append_encoded(batch)

    def _append_encoded(self, records: "list[builtins.bytes]") -> None:
        size = sum(map(len, records)) + _INDEX_ENTRY * len(records)
        with self._records.lock:
            self._records.growth.require(size)
            try:
                self._log.append(records)
            except OneCopyError:
                raise
            except OSError as error:
                raise growth_error(
                    "a ring", self.bytes + size, error.errno, self._records.segment.fd
                ) from None

    def snapshot(self) -> Snapshot:
        """A dataset of the present records, which stays fixed whatever is added. It copies nothing."""
        return Snapshot(self._records.segment)

    _snapshot = snapshot

    def _revision(self) -> object:
        return tuple(self._log.state())

    def refill(
        self,
        generate: Callable[..., Iterable[Any]],
        calls: int,
        *,
        args: Sequence[Any] = (),
        workers: int | None = None,
        seed: int | Sequence[int] | None = None,
        wait: bool = True,
    ) -> "Refill":
        """Call `generate(rng, *args)` `calls` times in workers, and append its records in call order.

        Each call has its own random streams: `rng`, a NumPy Generator, and the global ones. With a `seed`, a
        rerun gives the same records for any number of workers, and each further refill gives new ones. With
        `wait=False` it runs in the background, and the result's `wait()` raises what it raised.
        """
        from onecopy._mutable.ring.refill import Refiller

        if self._refiller is None or not self._refiller.is_ours():
            self._refiller = Refiller()
        return self._refiller.refill(self, generate, calls, args, workers, seed, wait)

    def _count_refill(self, rank: int) -> int:
        return self._log.count_refill(rank)

    def __repr__(self) -> str:
        return f"<Ring of {len(self):,} of {self.capacity:,} records, {size_text(self.bytes)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Ring, max_bytes=self.max_bytes), (self.capacity,), None, iter(self)

    def _handle(self) -> Handle:
        return Handle(_reopen, self._records.segment)


def _reopen(segment: Segment) -> Ring:
    ring = Ring.__new__(Ring)
    ring._attach(segment)
    return ring
