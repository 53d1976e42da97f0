cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from onecopy._format.wire.sink cimport Sink
from onecopy._format.write.state.identity_table cimport IdentityTable

cdef enum:
    RECENT = 1 << 13  # slots in the cache of recent strings
    LONGEST_RECENT = 1024  # characters
    MOST_TEXTS = 2048
    LONGEST_TEXT = 48
    REPEATS_FOR_CONSTANT = 6
    WORTH_A_LINK = 16  # characters from which a repeated string is linked to
    SHAPE_SLOTS = 1 << 12
    MOST_SHAPE_KEYS = 4096  # in all shapes together
    WIDEST_SHAPE = 1024
    LONGEST_SHAPE_KEY = 128

# A slot in the cache of recent strings.
cdef struct Recent:
    uint64_t hash
    PyObject* text
    int64_t position
    int repeats
    int constant  # its number, or -1 until it has been repeated enough

# A slot in the table of shapes, which are the tuples of keys that dicts have.
cdef struct KnownShape:
    uint64_t hash
    int64_t constant


@cython.final
cdef class ConstantTable:
    cdef Sink sink
    cdef object shared_table  # for standalone records: the function that numbers a constant in their table
    # What is written for each constant: a str, a Name, a tuple of keys, a pickle, a LIVE number, or a bytearray that is
    # encoded already.
    cdef list values
    cdef list originals  # the object that each one stands for, or None
    cdef IdentityTable by_identity
    cdef dict dtype_numbers  # dtypes' numbers, by their codes or pickles
    cdef Recent* recent
    cdef KnownShape* shapes
    cdef Py_ssize_t text_count
    cdef Py_ssize_t shape_keys  # in all shapes together

    cdef int64_t add(self, value, original) except -2
    cdef int64_t number_of(self, obj) except -1
    cdef int64_t add_live(self, int64_t referenced_number, original) except -1
    cdef int64_t number_of_dtype(self, dtype) except -1
    cdef int put_text(self, text) except -1
    cdef int64_t shape_of(self, mapping) except -2
    cdef int64_t put_table(self) except -1
