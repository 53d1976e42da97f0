cimport cython


@cython.final
cdef class Mapping:
    cdef char* data
    cdef readonly Py_ssize_t size
    cdef readonly Py_ssize_t offset
    cdef readonly object segment
