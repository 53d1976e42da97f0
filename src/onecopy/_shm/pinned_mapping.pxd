cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from onecopy._os.file_ranges cimport FileLocks


@cython.final
cdef class Pinned:
    cdef int64_t start, size
    cdef Py_ssize_t whole_count  # of the mappings that still need all of it
    cdef dict part_counts  # of the parts that are in use, by their start and size
    cdef Py_ssize_t changes  # counts the times that more of it was needed


@cython.final
cdef class PinnedMapping:
    cdef char* data
    cdef int64_t size
    cdef int64_t filled  # bytes
    cdef char* pages  # the addresses that are reserved for it
    cdef size_t page_bytes
    cdef int pieces
    cdef Pins pins
    cdef Pinned pinned
    cdef bint needs_whole
    cdef PyObject* previous  # borrowed: its neighbours in the list of all
    cdef PyObject* next

    cdef bint append(self, int fd, int64_t offset, int64_t size) noexcept
    cdef object keep_part(self, const void* data, int64_t size)
    cdef int release_rest(self) except -1


@cython.final
cdef class Pins:
    cdef object segment
    cdef FileLocks locks
    cdef int64_t forks  # how often the process had forked when `locks` was opened
    cdef dict ranges  # each Pinned, by its start
    cdef object __weakref__

    cdef bint own_locks(self) except -1
    cdef PinnedMapping pin(self, int64_t start, int64_t size)
    cdef int unlock_unused(self, Pinned pinned) except -1


cdef Pins pins_of(segment)
