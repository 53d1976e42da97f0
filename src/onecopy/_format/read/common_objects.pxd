cimport cython
from libc.stdint cimport int64_t

cdef enum:
    SIGHTINGS = 256  # slots for the positions that were decoded last


@cython.final
cdef class CommonObjects:
    cdef dict kept  # by position, oldest first: the object and its size
    cdef int64_t size
    cdef size_t turn
    cdef int64_t sightings[SIGHTINGS]

    cdef object find(self, int64_t position)
    cdef int release_records(self) except -1
    cdef int note(self, int64_t position, int64_t size, obj) except -1
