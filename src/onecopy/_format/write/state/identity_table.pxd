cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t

cdef struct Entry:
    PyObject* key
    uint64_t value


@cython.final
cdef class IdentityTable:
    cdef Entry* entries
    cdef size_t mask
    cdef size_t count

    cdef Entry* find(self, obj) noexcept
    cdef Entry* slot_for(self, PyObject* key) noexcept
    cdef int resize(self, size_t capacity) except -1
    cdef int set(self, obj, uint64_t value) except -1
    cdef void remove(self, obj) noexcept
    cdef int clear(self) except -1
