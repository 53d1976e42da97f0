"""Hands the free pools of Python's arenas back to the system.

Python unmaps an arena of 1 MiB only when all of it is free, so a few objects keep several MiB of the original's
memory in each rank. This takes each free pool by allocating all its blocks, and drops its pages but the first,
which has Python's own header. The blocks stay allocated until the next call.
"""

from libc.stdlib cimport free, malloc, qsort
from posix.mman cimport MADV_DONTNEED, madvise

from mmap import PAGESIZE

cdef extern from "Python.h":
    ctypedef struct PyObjectArenaAllocator:
        void* ctx
        void* (*alloc)(void*, size_t) noexcept

    void PyObject_GetArenaAllocator(PyObjectArenaAllocator*)
    void PyObject_SetArenaAllocator(PyObjectArenaAllocator*)
    void* PyObject_Malloc(size_t)
    void PyObject_Free(void*)

# Probe.FREE_POOLS. Under any other allocator no run of blocks has this shape, and nothing is dropped.
cdef enum:
    PAGE = 4096
    POOL = 16384
    HEADER = 48
    BLOCK = 512
    BLOCKS_PER_POOL = (POOL - HEADER) // BLOCK
    MOST_POOLS = 2048

cdef size_t taken[MOST_POOLS]  # each pool's first block
cdef int taken_count = 0
cdef PyObjectArenaAllocator usual
cdef bint has_new_arena


cdef void* note_arena(void* context, size_t size) noexcept:
    global has_new_arena
    has_new_arena = True
    return usual.alloc(context, size)


cdef int by_address(const void* left, const void* right) noexcept nogil:
    return <int>((<size_t*>left)[0] > (<size_t*>right)[0]) - <int>((<size_t*>left)[0] < (<size_t*>right)[0])


cdef int take_free_blocks(size_t* blocks) noexcept:
    """Allocate until Python needs a new arena, and return the number of blocks."""
    global has_new_arena
    cdef int count = 0
    PyObject_GetArenaAllocator(&usual)
    cdef PyObjectArenaAllocator noting = usual
    noting.alloc, has_new_arena = note_arena, False
    PyObject_SetArenaAllocator(&noting)
    while count < MOST_POOLS * BLOCKS_PER_POOL and not has_new_arena:
        blocks[count] = <size_t>PyObject_Malloc(BLOCK)
        if blocks[count] == 0:
            break
        count += 1
    PyObject_SetArenaAllocator(&usual)
    return count


POOL_SIZE = POOL


def droppable(size):
    """How much `drop` gives back of free pools that have this size together."""
    return min(size / POOL, MOST_POOLS) * (POOL - PAGE) if PAGESIZE == PAGE else 0


def drop():
    """Returns how many bytes it has dropped."""
    global taken_count
    cdef int i, at = 0, count, last = BLOCKS_PER_POOL - 1
    while taken_count:
        taken_count -= 1
        for i in range(BLOCKS_PER_POOL):
            PyObject_Free(<void*>(taken[taken_count] + i * BLOCK))
    cdef size_t* blocks = <size_t*>malloc(MOST_POOLS * BLOCKS_PER_POOL * sizeof(size_t)) if PAGESIZE == PAGE else NULL
    if blocks == NULL:
        return 0
    count = take_free_blocks(blocks)
    qsort(blocks, count, sizeof(size_t), by_address)
    while at < count:
        if blocks[at] % POOL == HEADER and at + last < count and blocks[at + last] == blocks[at] + last * BLOCK:
            madvise(<void*>(blocks[at] - HEADER + PAGE), POOL - PAGE, MADV_DONTNEED)
            taken[taken_count], taken_count, at = blocks[at], taken_count + 1, at + BLOCKS_PER_POOL
        else:
            PyObject_Free(<void*>blocks[at])
            at += 1
    free(blocks)
    return taken_count * (POOL - PAGE)
