cimport cython
from libc.stdint cimport int64_t

cdef enum:
    MOST_BLOCKS = 1536  # they reach beyond a pebibyte

cdef struct BlockTable:
    int64_t count  # of the blocks that have ever been used
    int64_t addresses[MOST_BLOCKS]  # the first address that each block holds, or 0 if it is free


@cython.final
cdef class Blocks:
    cdef BlockTable* table
    cdef int fd
    cdef int64_t origin  # the first block's offset in the file
    cdef int recent[2]  # the blocks that were found last, which are tried first
    cdef int found  # the block of the last `locate`

    cdef int64_t locate(self, int64_t address, int64_t* remaining) noexcept
    cdef int64_t locate_run(self, int64_t address, int64_t size, int64_t* length) noexcept
    cdef bint read(self, char* target, int64_t size, int64_t address) except -1
    cdef int write(self, bytes data, int64_t address) except -1
    cdef int claim(self, int64_t address) except -1
    cdef int free(self, int64_t start, int64_t end) except -1


cdef Blocks open_blocks(BlockTable* table, int fd, int64_t origin)
