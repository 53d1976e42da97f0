cimport cython
from libc.stdint cimport int64_t

from onecopy._format.wire.sink cimport Sink
from onecopy._format.write.state.error_path cimport ErrorPath
from onecopy._format.write.state.identity_table cimport IdentityTable

# A MARKED value that is being written, and the state of the enclosing one, which `close` puts back.
cdef struct Mark:
    int64_t position
    int64_t outer
    int64_t outer_built
    int outer_deepest


@cython.final
cdef class BackReferences:
    cdef Sink sink
    cdef ErrorPath path
    cdef IdentityTable written  # each marked object's position, with its height (levels of nesting) above bit 48
    cdef list small  # the current record's marked objects that `end_record` may forget
    cdef dict long_texts  # the first few that were met again, by position
    cdef Py_ssize_t text_size  # of those
    cdef bint never_forgets  # under exact=True, where records keep what they have in common
    cdef bint cyclic  # whether the current record has a cycle
    cdef int64_t earliest_link  # the lowest position that the current root links to
    cdef int64_t innermost  # the position of the innermost MARKED value that is still open
    cdef int64_t innermost_built  # the position of the innermost one whose object the reader will have made by here

    cdef bint put_again(self, obj) except -1
    cdef int put_link(self, int64_t position) except -1
    cdef int open(self, obj, Mark* mark) except -1
    cdef int close(self, obj, Mark* mark) except -1
    cdef int end_record(self) except -1


cdef inline bint is_under_construction(BackReferences back_references) noexcept:
    """Whether the reader will be making the arguments of a marked object, which does not exist yet."""
    return back_references.innermost > back_references.innermost_built


cdef inline void note_built(BackReferences back_references) noexcept:
    """Note that from here on the reader has the innermost marked object, so that links may lead to it."""
    back_references.innermost_built = back_references.innermost
