cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from onecopy._codec.identity cimport IdentityTable


@cython.final
cdef class Scale:
    cdef object rules
    cdef IdentityTable kinds
    cdef IdentityTable aside
    cdef IdentityTable seen
    cdef IdentityTable heavy
    cdef int64_t total
    cdef Py_ssize_t arrays_beyond

    cdef int kind_of(self, obj) except -1
    cdef int64_t weigh(self, obj, Py_ssize_t arrays_beyond=*) except -1
    cdef int add(self, PyObject* obj, int depth, bint arrays) except -1
    cdef int add_parts(self, obj, int depth, bint arrays) except -1
    cdef bint holds_large_items(self, collection, Py_ssize_t count) except -1
