cimport cython
from libc.stdint cimport int64_t, uint8_t


@cython.final
cdef class PrivateMemory:
    cdef readonly object origin  # a Segment, or any buffer
    cdef readonly object array  # all of it, as bytes; None until it is first used
    cdef readonly int64_t offset  # the position of the array's first byte in the origin
    cdef uint8_t* data
    cdef int64_t size
    cdef object __weakref__

    cdef uint8_t* at(self, int64_t position, int64_t size) except NULL


cdef bint is_in_private_memory(size_t address) except -1
