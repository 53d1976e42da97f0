cimport cython
from libc.stdint cimport int64_t, uint8_t

from onecopy._format.wire.sink cimport Sink


@cython.final
cdef class PositionBuffer:
    cdef list blocks
    cdef uint8_t* last  # the start of the last block
    cdef int64_t count

    cdef int add(self, int64_t position) except -1
    cdef int truncate(self, int64_t count) except -1
    cdef int write_to(self, Sink sink) except -1
