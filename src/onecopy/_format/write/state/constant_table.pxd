cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from onecopy._format.write.state.identity_table cimport IdentityTable
from onecopy._format.wire.sink cimport Sink

cdef enum:
    RECENT = 1 << 13
    LONGEST_RECENT = 1024

cdef struct Recent:
    uint64_t hash
    PyObject* text
    int64_t position
    int repeats
    int constant

cdef struct KnownShape:
    uint64_t hash
    int64_t constant


@cython.final
cdef class ConstantTable:
    cdef Sink sink
    cdef object shared_table  # gives the numbers, where records stand alone
    cdef list values
    cdef list originals
    cdef IdentityTable by_identity
    cdef dict by_pickle
    cdef Recent* recent
    cdef KnownShape* shapes
    cdef Py_ssize_t text_count
    cdef Py_ssize_t shape_keys

    cdef int64_t add(self, value, original) except -2
    cdef int64_t number_of(self, obj) except -1
    cdef int64_t number_of_dtype(self, dtype) except -1
    cdef int put_text(self, text) except -1
    cdef int64_t shape_of(self, mapping) except -2
    cdef int64_t put_table(self) except -1
