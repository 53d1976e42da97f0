cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class Indices:
    cdef int64_t* items
    cdef Py_ssize_t count
    cdef bint are_ints  # whether they were Python's own ints, and not NumPy's or torch's


cdef Indices new_indices(Py_ssize_t count)
cdef int refuse() except -1


cdef inline int64_t index_within(Indices indices, Py_ssize_t row, int64_t length) except -1:
    """A row's index in a sequence of this length, counted from its start."""
    cdef int64_t index = indices.items[row]
    if not -length <= index < length:
        refuse()
    return index if index >= 0 else index + length
