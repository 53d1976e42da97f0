"""A ring's storage: a log that only grows at one end, and is freed at the other.

No address is ever written twice, so a writer that is killed has only written past the published end. A reader
copies a record out, and then checks that it had not been dropped. The addresses, which `Blocks` places in the
file, are those of an index, where entries n and n + 1 bound record n, and far beyond that those of the records.

A large record is mapped instead. Its reader locks its range, and then checks that it had not been dropped. A writer
publishes a drop before it looks for locks, so one of the two sees the other.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t
from libc.string cimport memset

from onecopy._format.wire.tags cimport RECORD_ALIGNMENT, TAIL
from onecopy._mutable.ring.blocks cimport Blocks, BlockTable, open_blocks
from onecopy._os.atomic cimport add, after_reads, load, store
from onecopy._shm.memory_map cimport MemoryMap
from onecopy._shm.pinned_mapping cimport PinnedMapping, Pins, pins_of

from array import array
from typing import NamedTuple

from onecopy import _thresholds

cdef int64_t MAPPED_RECORD = _thresholds.MAPPED_RECORD
cdef int64_t INDEX = <int64_t>1 << 22  # the address of the index
cdef int64_t DATA = <int64_t>1 << 41  # the address of the records

cdef enum:
    ENTRY = 8  # the size of an entry of the index
    RANKS = 4096
    LEAST_FREED = 64 << 10  # fewer dropped bytes are not worth freeing
    GAPS_PER_FREE = 16

cdef struct State:
    int64_t first  # the oldest record's number
    int64_t end
    int64_t data_first  # offsets from DATA
    int64_t data_end

cdef struct Header:
    int64_t capacity
    int64_t max_bytes
    int64_t freed_to  # the offset from DATA below which only locked ranges remain
    int64_t freed_first  # the first record's number at that time
    int64_t quick_frees  # how many more frees will look only at what was dropped since the last
    int64_t version  # `states[version % 2]` is the published one
    State states[2]
    int64_t refills[RANKS]  # by rank, or ranks that share a ring would race for their seeds
    BlockTable blocks


class LogState(NamedTuple):
    """The records that a log has at one moment: the range of their numbers, and that of their bytes."""

    first: int
    end: int
    data_first: int
    data_end: int


cdef inline int64_t shift_for(int64_t start) noexcept:
    """How far from the start of its range a large record lies, to be aligned."""
    return -start & (RECORD_ALIGNMENT - 1)


@cython.final
cdef class Log:
    """The log in a ring's segment. `append`, `free_dropped` and `lock_range` need the writers' lock."""

    cdef MemoryMap mapping
    cdef Header* header
    cdef Blocks blocks
    cdef object locks
    cdef Pins pins

    def __cinit__(self, MemoryMap mapping not None, locks):
        self.mapping, self.header, self.locks = mapping, <Header*>mapping.data, locks
        self.blocks = open_blocks(&self.header.blocks, mapping.segment.fd, mapping.size)
        self.pins = pins_of(mapping.segment)

    @staticmethod
    def new_header(int64_t capacity, int64_t max_bytes):
        return array("q", [capacity, max_bytes]).tobytes()

    @property
    def capacity(self):
        return self.header.capacity

    @property
    def max_bytes(self):
        """The bound on the records' size, or 0 if there is none."""
        return self.header.max_bytes

    def count_refill(self, rank):
        """Add one to this rank's count of refills, and return the count before."""
        return add(self.header.refills + <int>(rank % RANKS), 1)

    cdef State published(self) noexcept:
        """The current state, read as a seqlock: again if a writer published another meanwhile."""
        cdef State state
        cdef int64_t version
        while True:
            version = load(&self.header.version)
            state = self.header.states[version & 1]
            after_reads()
            if load(&self.header.version) == version:
                return state

    def state(self):
        cdef State state = self.published()
        return LogState(state.first, state.end, state.data_first, state.data_end)

    def record_count(self):
        cdef State state = self.published()
        return state.end - state.first

    cdef bint read_into(self, void* target, int64_t size, int64_t address, int64_t number, bint is_locked) except -1:
        """Read a part of record `number`, and return whether that was still there afterwards."""
        cdef bint was_found = self.blocks.read(<char*>target, size, address)
        after_reads()
        if not is_locked and number < self.published().first:
            return False
        if not was_found:
            raise OSError("The ring's file cannot be read: it has been changed from outside.")
        return True

    cdef int64_t start_of(self, int64_t number) except -1:
        """A record's offset from DATA."""
        cdef int64_t start
        self.read_into(&start, ENTRY, INDEX + ENTRY * number, number, True)
        return start

    cpdef object read(self, int64_t number, bint is_locked):
        """A record's padded bytes or mapping, or None if it was dropped. `is_locked` says that a snapshot keeps it."""
        cdef int64_t bounds[2]
        if not self.read_into(bounds, 2 * ENTRY, INDEX + ENTRY * number, number, is_locked):
            return None
        cdef int64_t size = bounds[1] - bounds[0]
        if size >= MAPPED_RECORD:
            bounds[0] += shift_for(bounds[0])
            size = bounds[1] - bounds[0]
            if (mapping := self.mapped(number, DATA + bounds[0], size, is_locked)) is not None:
                return mapping
        record = PyBytes_FromStringAndSize(NULL, size + TAIL)
        memset(PyBytes_AS_STRING(record) + size, 0, TAIL)
        return record if self.read_into(PyBytes_AS_STRING(record), size, DATA + bounds[0], number, is_locked) else None

    cdef PinnedMapping mapped(self, int64_t number, int64_t address, int64_t size, bint is_locked):
        """A private mapping of a record, which keeps it from being freed. None if it is gone, or has to be copied."""
        cdef int64_t offset, remaining
        cdef PinnedMapping mapping = self.pins.pin(address, size)
        if mapping is None or (not is_locked and number < self.published().first):
            return None
        while size:
            if (offset := self.blocks.locate_run(address, size, &remaining)) < 0:
                return None
            if not mapping.append(self.blocks.fd, offset, remaining):
                return None
            address, size = address + remaining, size - remaining
        return mapping

    def read_newest(self, int64_t index):
        """Item `index` as the ring is now, or None if it has no such item."""
        cdef State state
        while True:
            state = self.published()
            if not state.first - state.end <= index < state.end - state.first:
                return None
            if (record := self.read(index + (state.first if index >= 0 else state.end), False)) is not None:
                return record

    def append(self, list records not None):
        cdef State state = self.published()
        cdef int64_t low, high, middle, max_bytes = self.header.max_bytes, at = state.data_end
        bounds = array("q", [at])
        parts = []
        for record in records:
            if len(record) >= MAPPED_RECORD:
                shift = shift_for(state.data_end)
                parts += bytes(shift), memoryview(record)[: len(record) - shift]  # which cuts off only spare bytes
            else:
                parts.append(record)
            state.data_end += len(record)
            bounds.append(state.data_end)
        self.blocks.write(b"".join(parts), DATA + at)
        self.blocks.write(bounds.tobytes(), INDEX + ENTRY * state.end)
        state.end += len(records)
        low, high = max(state.first, state.end - self.header.capacity), state.end
        if max_bytes and state.data_end - self.start_of(low) > max_bytes:
            # Search for the oldest record that may stay. Usually it is enough to drop one.
            if state.data_end - self.start_of(low + 1) <= max_bytes:
                high = min(high, low + 1)
            while low < high:
                middle = (low + high) // 2
                if state.data_end - self.start_of(middle) > max_bytes:
                    low = middle + 1
                else:
                    high = middle
        if low != state.first:
            state.first, state.data_first = low, self.start_of(low)
        cdef int64_t version = self.header.version + 1
        self.header.states[version & 1] = state
        store(&self.header.version, version)
        cdef int64_t dropped = state.data_first - self.header.freed_to, kept = state.data_end - state.data_first
        if dropped >= max(<int64_t>LEAST_FREED, kept >> 7):
            self.free_dropped(self.header.quick_frees > 0)

    def free_dropped(self, bint only_new=False):
        """Free the memory of dropped records, apart from the ranges that snapshots and readers have locked.

        Looking at old ranges takes time for each lock, so the more there are, the less often an append does it.
        """
        cdef State state = self.published()
        cdef int64_t first = self.header.freed_first if only_new else 0
        cdef int64_t data_first = self.header.freed_to if only_new else 0, gaps = 0
        if self.pins.ranges:
            self.pins.own_locks()  # those from before a fork cover what this process has dropped since
        self.header.freed_first, self.header.freed_to = state.first, state.data_first
        for start, end in (
            (INDEX + ENTRY * first, INDEX + ENTRY * state.first), (DATA + data_first, DATA + state.data_first)
        ):
            for low, high in self.locks.unlocked_parts(start, end):
                self.blocks.free(low, high)
                gaps += 1
        self.header.quick_frees = self.header.quick_frees - 1 if only_new else gaps // GAPS_PER_FREE

    def lock_range(self, owner, int64_t first, int64_t end, int64_t data_first, int64_t data_end):
        """Lock these records against freeing, for as long as `owner` lasts. Returns False if some are gone."""
        if first == end:
            return True
        if self.locks.unlocked_parts(DATA + data_first, DATA + min(data_end, self.header.freed_to)):
            return False
        if self.locks.unlocked_parts(INDEX + ENTRY * first, INDEX + ENTRY * min(end + 1, self.header.freed_first)):
            return False  # readers' mappings keep the records, but not their index
        for start, stop in (INDEX + ENTRY * first, INDEX + ENTRY * (end + 1)), (DATA + data_first, DATA + data_end):
            owner.lock(start, stop - start, True, True)
        return True
