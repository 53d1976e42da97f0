"""The positions of a collection's items, until their number is known and the index can be written."""

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer

from onecopy._format.wire.tags cimport POSITION, store_position

from mmap import MAP_PRIVATE, mmap

cdef enum:
    BLOCK = 1 << 19  # positions


cdef uint8_t* start_of(block) except NULL:
    cdef Py_buffer view
    PyObject_GetBuffer(block, &view, PyBUF_WRITABLE)
    cdef uint8_t* start = <uint8_t*>view.buf
    PyBuffer_Release(&view)
    return start


@cython.final
cdef class PositionBuffer:
    """A growing list of positions. Its blocks are mapped, so that each goes back to the system once written."""

    def __cinit__(self):
        self.blocks = []

    cdef int add(self, int64_t position) except -1:
        if self.count % BLOCK == 0:
            self.blocks.append(mmap(-1, POSITION * BLOCK, MAP_PRIVATE))
            self.last = start_of(self.blocks[-1])
        store_position(self.last + POSITION * (self.count % BLOCK), position)
        self.count += 1
        return 0

    cdef int truncate(self, int64_t count) except -1:
        del self.blocks[(count + BLOCK - 1) // BLOCK :]
        self.count, self.last = count, start_of(self.blocks[-1]) if count else NULL
        return 0

    cdef int write_to(self, Sink sink) except -1:
        """Write all the positions, and free them."""
        cdef int64_t left = self.count
        for block in self.blocks:
            sink.put(start_of(block), POSITION * min(left, <int64_t>BLOCK))
            left -= BLOCK
            block.close()
        return 0
