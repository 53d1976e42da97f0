"""What a ring and a cache have in common: a writable segment, its writers' lock, and record encoding."""

import mmap
import weakref
from typing import Any

from onecopy._format.standalone_records import TABLE_SIZE, RecordSource, RecordWriter
from onecopy._mutable import growth
from onecopy._os import memory_limits
from onecopy._os.syscall_errors import growth_error
from onecopy._shm import writable_segment
from onecopy._shm.backends import selection
from onecopy._shm.byte_locks import ByteLocks, Lock
from onecopy._shm.segment import Segment
from onecopy._util.arguments import whole_number
from onecopy._util.messages import size_text
from onecopy.errors import NoRoomError

HEADER_SIZE = max(mmap.PAGESIZE, 1 << 16)
STORE_SIZE = HEADER_SIZE + TABLE_SIZE
_WORD = 8


def new_store_segment(header: bytes, more: int = 0, topic: str = "") -> Segment:
    """A segment for a record store and `more` bytes behind it.

    Only the header and the count of constants are allocated at once.
    """
    return writable_segment.create(STORE_SIZE + more, HEADER_SIZE + _WORD, topic, header)


def checked_budget(max_bytes: Any) -> int:
    """`max_bytes` as an int. Raises if it exceeds the machine's or cgroup's memory, and is not for a disk."""
    if isinstance(max_bytes, float) and 1 <= max_bytes < 2**60:
        max_bytes = int(max_bytes)
    budget = whole_number(max_bytes, "max_bytes")
    if not selection.uses_memfd():
        return budget
    least = min(memory_limits.headrooms(), key=lambda headroom: headroom.limit, default=None)
    if least is not None and budget > least.limit:
        where = f"under the cgroup's {least.setting or 'limit'}" if least.cgroup else "on this machine"
        raise NoRoomError(
            f"max_bytes is {size_text(budget)}, and there is only {size_text(least.limit)} {where}. "
            "Lower it, or set ONECOPY_DIR to keep the data on a disk."
        )
    return budget


class RecordStore:
    """One process's access to the segment of a ring or a cache.

    The segment starts with the ring's or the cache's header, whose last words are `GrowthLimit`'s. Then comes
    the table of constants: the classes and keys that records refer to by number.
    """

    def __init__(self, segment: Segment) -> None:
        self.segment, self.mapping = segment, segment.shared()
        self.source = RecordSource(memoryview(self.mapping)[HEADER_SIZE:STORE_SIZE])
        self.locks = ByteLocks(segment)
        self._idle_writers: list[RecordWriter] = []
        self.growth = growth.GrowthLimit(
            memoryview(self.mapping)[HEADER_SIZE - growth.SIZE : HEADER_SIZE], segment.fd
        )

    @property
    def lock(self) -> Lock:
        """The writers' lock."""
        return Lock(self.locks, 0)

    def encode(self, record: object) -> bytes:
        """The record's bytes. Each call borrows a writer, so that threads may encode at the same time."""
        try:
            writer = self._idle_writers.pop()
        except IndexError:
            writer = self._new_writer()
        encoded = writer.encode(record)
        self._idle_writers.append(writer)
        return encoded

    def _new_writer(self) -> RecordWriter:
        from onecopy._mutable.record_rules import RecordRules

        locks, source, fd = self.locks, self.source, self.segment.fd
        known: dict[bytes, int] = {}

        def allocate(start: int, size: int) -> None:
            try:
                writable_segment.allocate(fd, HEADER_SIZE + start, size)
            except OSError as error:
                raise growth_error("the table of classes and keys", start + size, error.errno, fd) from None

        def number_for(constant: bytes, is_optional: bool) -> int:
            with Lock(locks, 0):
                return source.number_for(constant, known, is_optional, allocate)

        no_file = -1  # so it writes to a buffer
        writer = RecordWriter(no_file, memory_limits.allow_any_growth, RecordRules())
        writer.use_table(number_for)
        return writer


_open_stores: "weakref.WeakValueDictionary[str, RecordStore]" = weakref.WeakValueDictionary()


def record_store_of(segment: Segment) -> RecordStore:
    """This process's one RecordStore for the segment, however often a handle to it arrives."""
    return _open_stores.get(segment.name) or _open_stores.setdefault(segment.name, RecordStore(segment))
