cimport cython
from libc.stdint cimport int64_t

from onecopy._format.write.state.identity_table cimport IdentityTable
from onecopy._format.wire.sink cimport Sink
from onecopy._format.write.state.error_path cimport ErrorPath

cdef struct Mark:
    int64_t position
    int64_t outer
    int64_t outer_built
    int outer_deepest


@cython.final
cdef class BackReferences:
    cdef Sink sink
    cdef ErrorPath path
    cdef IdentityTable written
    cdef list small
    cdef bint cyclic
    cdef int64_t earliest_link
    cdef int64_t innermost
    cdef int64_t innermost_built

    cdef bint put_again(self, obj) except -1
    cdef int put_link(self, int64_t position) except -1
    cdef int open(self, obj, Mark* mark) except -1
    cdef int close(self, obj, Mark* mark) except -1
    cdef int end_record(self) except -1


cdef inline bint is_under_construction(BackReferences back_references) noexcept:
    """Whether the reader will be making the arguments of a marked object, which does not exist yet."""
    return back_references.innermost > back_references.innermost_built


cdef inline void note_built(BackReferences back_references) noexcept:
    back_references.innermost_built = back_references.innermost
