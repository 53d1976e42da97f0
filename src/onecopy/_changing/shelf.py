"""What a ring and a cache have in common: a live segment, its writers' lock, and the coding of records."""

import mmap
import os
import weakref
from typing import Any

from onecopy._arguments import whole_number
from onecopy._codec.records import TABLE_SIZE, RecordSource, RecordWriter
from onecopy._errors import NoRoomError
from onecopy._segment import backends, room
from onecopy._segment.locks import ByteLocks, Lock
from onecopy._segment.segment import Segment
from onecopy._text import size_text

HEADER_SIZE = max(mmap.PAGESIZE, 1 << 16)
SHELF_SIZE = HEADER_SIZE + TABLE_SIZE

_LOOK_EVERY = 16 << 20


def checked_budget(max_bytes: Any) -> int:
    budget = whole_number(
        int(max_bytes) if isinstance(max_bytes, float) and 1 <= max_bytes < 2**60 else max_bytes, "max_bytes"
    )
    least = min(room.rooms(), key=lambda found: found.limit, default=None) if backends.uses_memfd() else None
    if least is not None and budget > least.limit:
        where = "under the cgroup's limit" if least.cgroup else "on this machine"
        raise NoRoomError(
            f"max_bytes is {size_text(budget)}, and there is only {size_text(least.limit)} {where}. "
            "Lower it, or set ONECOPY_DIR to keep the data on a disk."
        )
    return budget


class Changing:
    """What processes change for each other. A copy or a pickle of one is a different one."""

    __copy__: Any = None
    __deepcopy__: Any = None

    def _plain(self, session: object) -> Any:
        return self


class Shelf:
    """The segment starts with its user's header, and then the table of constants."""

    def __init__(self, segment: Segment) -> None:
        self.segment, self.mapping = segment, segment.shared()
        self.source = RecordSource(memoryview(self.mapping)[HEADER_SIZE:SHELF_SIZE])
        self.locks = ByteLocks(segment)
        self._idle_writers: list[RecordWriter] = []
        self._unchecked = 0

    @property
    def lock(self) -> Lock:
        return Lock(self.locks, 0)

    def encode(self, record: object) -> bytes:
        try:
            writer = self._idle_writers.pop()
        except IndexError:
            writer = self._new_writer()
        encoded = writer.encode(record)
        self._idle_writers.append(writer)
        return encoded

    def _new_writer(self) -> RecordWriter:
        from onecopy._changing.rules import RecordRules

        locks, source = self.locks, self.source
        known: dict[bytes, int] = {}

        def number_for(constant: bytes, is_optional: bool) -> int:
            with Lock(locks, 0):
                return source.number_for(constant, known, is_optional)

        writer = RecordWriter(-1, room.allow_any_growth, RecordRules())
        writer.use_table(number_for)
        return writer

    def check_room(self, size: int) -> None:
        """Raises before the kernel would have to kill something."""
        self._unchecked += size
        if self._unchecked >= _LOOK_EVERY and self.segment.pin.hold.takes_ram:
            held = 512 * os.fstat(self.segment.fd).st_blocks
            room.allow_growth(held, held + size + _LOOK_EVERY, 0)
            self._unchecked = 0


_shelves: "weakref.WeakValueDictionary[str, Shelf]" = weakref.WeakValueDictionary()


def shelf_of(segment: Segment) -> Shelf:
    """One for each process, however often a handle arrives."""
    return _shelves.get(segment.name) or _shelves.setdefault(segment.name, Shelf(segment))
