"""Room for the few objects that outlast a call of share(), away from the original's memory.

Python gives back its memory in arenas of 1 MiB, and a new object fills any gap among the data, so a handful can keep
several arenas. But it first uses the pool that was last full and has had a block freed. So blocks of each size are
taken at import, before the data is loaded, and freed when share() starts.
"""

cdef extern from "Python.h":
    void* PyObject_Malloc(size_t)
    void PyObject_Free(void*)

cdef enum:
    SIZE_STEP = 16
    LARGEST = 512  # of the blocks that lie in arenas
    BYTES_PER_SIZE = 8192
    KEPT_ONE_IN = 8  # an empty pool would lose its place

cdef void* taken = NULL  # each block starts with the address of the next


cdef void take() noexcept:
    global taken
    cdef size_t size, i
    for size in range(SIZE_STEP, LARGEST + 1, SIZE_STEP):
        for i in range(BYTES_PER_SIZE // size):
            block = PyObject_Malloc(size)
            if block != NULL and i % KEPT_ONE_IN:
                (<void**>block)[0], taken = taken, block


def release():
    global taken
    while taken != NULL:
        block, taken = taken, (<void**>taken)[0]
        PyObject_Free(block)


take()
