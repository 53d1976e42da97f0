"""An address space that is written in order and freed behind, kept in the reused blocks of a file.

Holes alone would not bound the file, because gVisor and NFS cannot punch them. Each block has a fixed place and
size, about a 64th of the file before it, so a short table covers any file. One word says which addresses a block
holds, so a writer that is killed leaves the table whole.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING
from libc.errno cimport EINTR, errno
from posix.unistd cimport pread

from onecopy._os.atomic cimport load, store

import os
from errno import EFBIG

from onecopy._os import file_ranges, vectored_io

cdef enum:
    SMALLEST = 64 << 10

cdef int64_t starts[MOST_BLOCKS + 1]
for number in range(MOST_BLOCKS):
    starts[number + 1] = starts[number] + max(starts[number] // 64 // SMALLEST, 1) * SMALLEST


cdef inline int64_t size_of(int block) noexcept:
    return starts[block + 1] - starts[block]


@cython.final
cdef class Blocks:
    """`write` and `free` need the writers' lock. A reader must check afterwards that its bytes were not freed."""

    cdef int64_t locate(self, int64_t address, int64_t* room) noexcept:
        """The address's offset in the file, or -1. `room` gets the bytes from there to the end of its block."""
        cdef int turn, block, count = load(&self.table.count)
        cdef int64_t first
        for turn in range(-2, count):
            block = self.recent[turn + 2] if turn < 0 else turn
            first = load(self.table.addresses + block)
            if first and block < count and first <= address < first + size_of(block):
                if turn >= 0:
                    self.recent[0], self.recent[1] = self.recent[1], block
                room[0] = first + size_of(block) - address
                return self.origin + starts[block] + (address - first)
        return -1

    cdef bint read(self, char* target, int64_t size, int64_t address) except -1:
        """False if some of the bytes are in no block."""
        cdef int64_t offset, room, done
        while size:
            if (offset := self.locate(address, &room)) < 0:
                return False
            done = pread(self.fd, target, min(size, room), offset)
            if done > 0:
                target, size, address = target + done, size - done, address + done
            elif done == 0 or errno != EINTR:
                raise OSError(f"The ring's file cannot be read: {os.strerror(errno) if done else 'it was cut short'}.")
        return True

    cdef int write(self, bytes data, int64_t address) except -1:
        cdef int64_t offset, room, done = 0
        while done < len(data):
            if (offset := self.locate(address + done, &room)) < 0:
                self.claim(address + done)
                continue
            room = min(room, len(data) - done)
            vectored_io.write(self.fd, offset, [<size_t>PyBytes_AS_STRING(data) + done, room])
            done += room
        return 0

    cdef int claim(self, int64_t address) except -1:
        cdef int block = 0
        while block < self.table.count and self.table.addresses[block]:
            block += 1
        if block == MOST_BLOCKS:
            raise OSError(EFBIG, os.strerror(EFBIG))
        store(self.table.addresses + block, address)
        store(&self.table.count, max(self.table.count, block + 1))
        return 0

    cdef int free(self, int64_t start, int64_t end) except -1:
        """Blocks that lie within these addresses are used again. Their memory returns too, where it can."""
        cdef int block
        cdef int64_t first, low, high
        for block in range(self.table.count):
            first = self.table.addresses[block]
            low, high = max(start - first, 0), min(end - first, size_of(block))
            if first and low < high:
                file_ranges.punch(self.fd, self.origin + starts[block] + low, self.origin + starts[block] + high)
                if high - low == size_of(block):
                    store(self.table.addresses + block, 0)
        return 0


cdef Blocks open_blocks(BlockTable* table, int fd, int64_t origin):
    """The first block starts at offset `origin` of the file."""
    cdef Blocks blocks = Blocks.__new__(Blocks)
    blocks.table, blocks.fd, blocks.origin = table, fd, origin
    return blocks
