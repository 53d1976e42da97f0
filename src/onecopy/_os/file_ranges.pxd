cimport cython


cdef class RangeLocks:
    cpdef bint lock(self, long long start, long long size, bint shared, bint wait) except -1
    cpdef int unlock(self, long long start) except -1
    cdef void disown(self) noexcept
    cpdef list unlocked_parts(self, long long start, long long end)


@cython.final
cdef class FileLocks(RangeLocks):
    cdef object file
    cdef int fd

    cdef void unlock_range(self, long long start, long long size) noexcept
