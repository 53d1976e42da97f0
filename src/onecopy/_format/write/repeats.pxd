cimport cython

from onecopy._format.wire.parts cimport Pointers
from onecopy._format.write.state.identity_table cimport IdentityTable


@cython.final
cdef class Repeats:
    cdef object roots  # until they have been walked
    cdef bint is_useless  # once a count has been found too low
    cdef IdentityTable counts  # how often the data leads to each object that has several references
    cdef Pointers stack  # owned: the objects that are still to be visited, with a flag for several references

    cdef bint may_repeat(self, obj, IdentityTable aside) except -1
    cdef bint is_missed(self, obj) except -1
    cdef int walk(self, IdentityTable aside) except -1
    cdef int push_parts(self, obj) except -1
