cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class Indices:
    cdef int64_t* items
    cdef Py_ssize_t count
    cdef bint are_ints  # whether they were Python's own ints, and not NumPy's or torch's

    cdef int64_t within(self, Py_ssize_t row, int64_t length) except -1


cdef Indices new_indices(Py_ssize_t count)
