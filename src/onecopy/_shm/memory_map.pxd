cimport cython


@cython.final
cdef class MemoryMap:
    cdef char* data
    cdef readonly Py_ssize_t size
    cdef readonly Py_ssize_t offset
    cdef readonly object segment
    cdef Py_ssize_t* claims  # the start and the end, in the file, of each range that `claim` gave to an array
    cdef int claim_count
    cdef Py_ssize_t claimed_bytes
    cdef list pieces  # the mappings that own what is left of this one, after `keep_only`
    # Where the whole mapping lies that this one is a piece of, or this one itself. Set only with a `segment`.
    cdef readonly size_t whole_address
    cdef readonly Py_ssize_t whole_offset
    cdef readonly Py_ssize_t whole_size
    cdef readonly bint shared
    cdef object __weakref__
