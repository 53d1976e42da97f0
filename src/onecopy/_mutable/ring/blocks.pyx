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
    SMALLEST_BLOCK = 64 << 10
    NOT_FOUND = -1

cdef int64_t starts[MOST_BLOCKS + 1]  # each block's offset from the first
for number in range(MOST_BLOCKS):
    starts[number + 1] = starts[number] + max(starts[number] // 64 // SMALLEST_BLOCK, 1) * SMALLEST_BLOCK


cdef inline int64_t size_of(int block) noexcept:
    return starts[block + 1] - starts[block]


@cython.final
cdef class Blocks:
    """Places a log's addresses in the blocks of its file.

    `write` and `free` need the writers' lock. A reader must check afterwards that its bytes were not freed.
    """

    cdef int64_t locate(self, int64_t address, int64_t* remaining) noexcept:
        """The address's offset in the file, or NOT_FOUND. `remaining` gets the bytes left in its block."""
        cdef int attempt, block, count = load(&self.table.count)
        cdef int64_t first
        for attempt in range(-2, count):  # the two recent blocks, and then all
            block = self.recent[attempt + 2] if attempt < 0 else attempt
            first = load(self.table.addresses + block)
            if first and block < count and first <= address < first + size_of(block):
                if attempt >= 0:
                    self.recent[0], self.recent[1] = self.recent[1], block
                self.found = block
                remaining[0] = first + size_of(block) - address
                return self.origin + starts[block] + (address - first)
        return NOT_FOUND

    cdef int64_t locate_run(self, int64_t address, int64_t size, int64_t* length) noexcept:
        """As `locate`, where `length` gets how many of these bytes lie side by side in the file."""
        cdef int64_t offset = self.locate(address, length)
        cdef int block = self.found + 1, count = load(&self.table.count)
        if offset == NOT_FOUND:
            return NOT_FOUND
        while length[0] < size and block < count and load(self.table.addresses + block) == address + length[0]:
            length[0] += size_of(block)
            block += 1
        length[0] = min(length[0], size)
        return offset

    cdef bint read(self, char* target, int64_t size, int64_t address) except -1:
        """Copy bytes to `target`. Returns False if some of them are in no block."""
        cdef int64_t offset, remaining, done
        while size:
            if (offset := self.locate(address, &remaining)) == NOT_FOUND:
                return False
            done = pread(self.fd, target, min(size, remaining), offset)
            if done > 0:
                target, size, address = target + done, size - done, address + done
            elif done == 0 or errno != EINTR:
                raise OSError(f"The ring's file cannot be read: {os.strerror(errno) if done else 'it was cut short'}.")
        return True

    cdef int write(self, bytes data, int64_t address) except -1:
        cdef int64_t offset, remaining, done = 0
        while done < len(data):
            if (offset := self.locate(address + done, &remaining)) == NOT_FOUND:
                self.claim(address + done)
                continue
            remaining = min(remaining, len(data) - done)
            vectored_io.write(self.fd, offset, [<size_t>PyBytes_AS_STRING(data) + done, remaining])
            done += remaining
        return 0

    cdef int claim(self, int64_t address) except -1:
        """Assign the first free block to the addresses that start here."""
        cdef int block = 0
        while block < self.table.count and self.table.addresses[block]:
            block += 1
        if block == MOST_BLOCKS:
            raise OSError(EFBIG, os.strerror(EFBIG))
        store(self.table.addresses + block, address)
        store(&self.table.count, max(self.table.count, block + 1))
        return 0

    cdef int free(self, int64_t start, int64_t end) except -1:
        """Make the blocks within these addresses reusable, and punch out their memory where possible."""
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
