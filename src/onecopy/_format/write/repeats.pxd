cimport cython
from libc.stdint cimport uint64_t

from onecopy._format.wire.parts cimport Pointers
from onecopy._format.write.state.identity_table cimport IdentityTable


@cython.final
cdef class Repeats:
    cdef object roots  # until they have been walked
    cdef bint is_useless  # once a count has been found too low
    cdef IdentityTable counts  # how often the data leads to each object that has several references
    cdef uint64_t writer_count
    cdef set discarded  # the numbers of the writers whose bytes were thrown away
    cdef Pointers stack  # owned: the objects that are still to be visited, with a flag for several references

    cdef bint may_repeat(self, obj, IdentityTable aside, uint64_t writer) except -1
    cdef uint64_t new_writer(self) noexcept
    cdef bint is_missed(self, obj) except -1
    cdef int walk(self, IdentityTable aside) except -1
    cdef int push_parts(self, obj) except -1
