cimport cython


@cython.final
cdef class MemoryMap:
    cdef char* data
    cdef readonly Py_ssize_t size
    cdef readonly Py_ssize_t offset
    cdef readonly object segment
    cdef Py_ssize_t* loans
    cdef int loan_count
    cdef Py_ssize_t lent
    cdef list pieces  # the mappings that own what is left of this one, after `keep_only`
    cdef readonly tuple origin  # the address, offset and size of the mapping that it is a piece of, or its own
    cdef readonly bint shared
    cdef object __weakref__
