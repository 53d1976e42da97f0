cimport cython
from libc.stdint cimport int64_t

from onecopy._format.write.census cimport Census
from onecopy._format.write.weigher cimport Weigher

# Flags for the items of one collection that are all lazy, whatever they weigh.
cdef enum:
    LAZY_SEQUENCES = 1
    LAZY_MAPPINGS = 2
    LAZY_SETS = 4

# What `plain_kind_of` returns, beside a PlainKind.
cdef enum:
    NOT_A_COLLECTION = -1
    OF_OBJECTS = -2  # an array of objects or of variable-width strings
    OF_SUBCLASS = -3  # a deque, or an instance of a user's subclass


@cython.final
cdef class Laziness:
    cdef Weigher weigher
    cdef Census census

    cdef int lighten_common_objects(self) except -1
    cdef int lazy_items_of(self, collection, bint are_large) except -1
    cdef bint is_lazy_item(self, item, int lazy_items) except -1
    cdef bint is_lazy_field(self, value) except -1
    cdef bint is_long(self, item) except -1
    cdef bint set_apart_if_parent(self, obj) except -1
    cdef bint lists_children(self, collection, parent) except -1
    cdef int lighten(self, record, int64_t budget) except -1
    cdef bint set_apart(self, part) except -1
    cdef list parts_of(self, obj)


cdef int plain_kind_of(obj, bint exact) except -4
