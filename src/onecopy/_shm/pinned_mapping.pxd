cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from onecopy._os.file_ranges cimport FileLocks


@cython.final
cdef class PinOwner:
    cdef FileLocks locks
    cdef dict counts  # how many mappings have each range, by its start
    cdef int64_t forks  # how often the process had forked when it was made


@cython.final
cdef class PinnedMapping:
    cdef char* data
    cdef int64_t size
    cdef int64_t filled  # bytes
    cdef char* pages  # the addresses that are reserved for it
    cdef size_t page_bytes
    cdef int pieces
    cdef PinOwner owner
    cdef object start  # of its range
    cdef PyObject* previous  # borrowed: its neighbours in the list of all
    cdef PyObject* next

    cdef bint append(self, int fd, int64_t offset, int64_t size) noexcept


@cython.final
cdef class Pins:
    cdef object segment
    cdef PinOwner owner

    cdef PinnedMapping pin(self, int64_t start, int64_t size)
