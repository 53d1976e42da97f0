from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from onecopy._format.wire.cursor cimport Cursor
from onecopy._format.wire.sink cimport Sink

cdef enum:
    MAX_AXES = 64
    LONG_COPY = 1 << 16  # bytes from which a copy releases the GIL

# An array's geometry, and the other fields of an ARRAY value.
cdef struct Layout:
    int flags
    int axes
    int64_t position  # of the lowest byte
    int64_t dtype  # a constant's number
    int64_t itemsize
    int64_t lead  # from the lowest byte to the first element
    int64_t span  # from the lowest byte to past the highest
    int64_t cost  # bytes in a copy without gaps, in which broadcast axes stay broadcast
    Py_ssize_t shape[MAX_AXES]
    Py_ssize_t strides[MAX_AXES]

cdef bint measure(Layout* layout) noexcept
cdef void close_gaps(Layout* layout) noexcept
cdef void gather(const Layout* layout, const uint8_t* lowest, uint8_t* target) noexcept nogil
cdef int put_layout(Sink sink, const Layout* layout) except -1
cdef int take_layout(Cursor* cursor, Layout* layout) except -1


cdef inline bint is_contiguous(const Layout* layout) noexcept:
    cdef int axis
    cdef uint64_t run = layout.itemsize
    for axis in range(layout.axes - 1, -1, -1):
        if <uint64_t>layout.strides[axis] != run and layout.shape[axis] != 1:
            return False
        run *= layout.shape[axis]
    return True


cdef inline void copy_run(uint8_t* target, const uint8_t* source, int64_t size) noexcept nogil:
    if size == 8:
        memcpy(target, source, 8)
    elif size == 4:
        memcpy(target, source, 4)
    else:
        memcpy(target, source, size)
