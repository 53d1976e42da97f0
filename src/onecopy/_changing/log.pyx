"""A ring's bytes: a log that only grows at one end, while holes are punched at the other.

Nothing is ever overwritten, so a writer that is killed has only written past the published end. A reader
copies a record out, and then checks that it had not been dropped. The file has a mapped header, and far beyond
that an index, where entries n and n + 1 bound record n, and the records.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.errno cimport EINTR, errno
from libc.stdint cimport int64_t
from libc.string cimport memset
from posix.unistd cimport pread

from onecopy._codec.format cimport TAIL
from onecopy._segment.atomic cimport add, after_reads, load, store
from onecopy._segment.mapping cimport Mapping

import os
from array import array

from onecopy._segment import ranges, spans

cdef int64_t INDEX = <int64_t>1 << 22, DATA = <int64_t>1 << 41

cdef enum:
    ENTRY = 8
    RANKS = 4096
    LEAST_FREED = 64 << 10

cdef struct State:
    int64_t first  # the oldest record's number
    int64_t end
    int64_t data_first  # offsets from DATA
    int64_t data_end

cdef struct Header:
    int64_t capacity
    int64_t max_bytes
    int64_t freed_to
    int64_t version  # `states[version % 2]` is the published one
    State states[2]
    int64_t refills[RANKS]  # by rank, or ranks that share a ring would race for their seeds


@cython.final
cdef class Log:
    """`append`, `free_dropped` and `pin` need the writers' lock."""

    cdef Mapping mapping
    cdef Header* header
    cdef int fd

    def __cinit__(self, Mapping mapping not None):
        self.mapping, self.header, self.fd = mapping, <Header*>mapping.data, mapping.segment.fd

    @staticmethod
    def new_header(int64_t capacity, int64_t max_bytes):
        return array("q", [capacity, max_bytes]).tobytes()

    @property
    def limits(self):
        return self.header.capacity, self.header.max_bytes

    def count_refill(self, rank):
        return add(self.header.refills + <int>(rank % RANKS), 1)

    cdef State published(self) noexcept:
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
        return state.first, state.end, state.data_first, state.data_end

    cdef int read_into(self, char* target, int64_t size, int64_t offset) except -1:
        cdef Py_ssize_t done
        while size:
            done = pread(self.fd, target, size, offset)
            if done > 0:
                target, size, offset = target + done, size - done, offset + done
            elif done == 0 or errno != EINTR:
                raise OSError(f"The ring's file cannot be read: {os.strerror(errno) if done else 'it was cut short'}.")
        return 0

    cdef int64_t start_of(self, int64_t number) except -1:
        cdef int64_t start = 0
        if number:
            self.read_into(<char*>&start, ENTRY, INDEX + ENTRY * number)
        return start

    cpdef bytes read(self, int64_t number, bint is_pinned):
        """A record with its padding, or None if it has been dropped."""
        cdef int64_t bounds[2]
        self.read_into(<char*>bounds, 2 * ENTRY, INDEX + ENTRY * number)
        after_reads()
        if not is_pinned and number < self.published().first:
            return None
        cdef int64_t size = bounds[1] - bounds[0]
        record = PyBytes_FromStringAndSize(NULL, size + TAIL)
        self.read_into(PyBytes_AS_STRING(record), size, DATA + bounds[0])
        memset(PyBytes_AS_STRING(record) + size, 0, TAIL)
        after_reads()
        return record if is_pinned or number >= self.published().first else None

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
        ends = array("q")
        for record in records:
            state.data_end += len(record)
            ends.append(state.data_end)
        for offset, data in (DATA + at, b"".join(records)), (INDEX + ENTRY * (state.end + 1), ends.tobytes()):
            spans.write(self.fd, offset, [spans.address_of(data), len(data)])
        state.end += len(records)
        low, high = max(state.first, state.end - self.header.capacity), state.end
        if max_bytes and state.data_end - self.start_of(low) > max_bytes:
            high = min(high, low + 1) if state.data_end - self.start_of(low + 1) <= max_bytes else high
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
        if state.data_first - self.header.freed_to >= max(<int64_t>LEAST_FREED, (state.data_end - state.data_first) >> 7):
            self.free_dropped()

    def free_dropped(self):
        """Apart from what snapshots have locked."""
        cdef State state = self.published()
        self.header.freed_to = state.data_first
        for start, end in (INDEX, INDEX + ENTRY * state.first), (DATA, DATA + state.data_first):
            for part in ranges.unlocked_parts(self.fd, start, end):
                ranges.punch(self.fd, *part)

    def pin(self, int fd, int64_t first, int64_t end, int64_t data_first, int64_t data_end):
        """Keep these records for as long as the description `fd` is open. False if some are gone."""
        if first == end:
            return True
        parts = (INDEX + ENTRY * first, INDEX + ENTRY * (end + 1)), (DATA + data_first, DATA + data_end)
        for start, stop in parts:
            ranges.lock(fd, start, stop - start, True)
        return not ranges.unlocked_parts(fd, DATA + data_first, DATA + min(data_end, self.header.freed_to))
