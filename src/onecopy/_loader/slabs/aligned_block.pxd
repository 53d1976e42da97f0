cimport cython


@cython.final
cdef class AlignedBlock:
    cdef void* memory
    cdef readonly size_t address
    cdef Py_ssize_t size
