cimport cython
from cpython.ref cimport PyObject

from onecopy._format.wire.parts cimport Pointers, Traits
from onecopy._format.write.state.identity_table cimport IdentityTable


@cython.final
cdef class Census:
    cdef IdentityTable table  # for each object that several references lead to, or that is live: flags and a count
    cdef Pointers stack  # owned: an object that is still to be visited, and then its guard
    cdef Pointers parts
    cdef Pointers in_records  # borrowed from the table: the objects that two records have, in the order of the walk
    cdef object hidden_references
    cdef dict totals  # by id, for each object given to `count`: its reference count, less the census's own
    cdef readonly list guarded  # the instances that are live because a part of them is
    cdef readonly list arrays  # those that may overlap others
    cdef readonly list held  # the objects that are live because other code refers to them
    cdef readonly list unstorable
    cdef set branches  # the ids of the wide containers of a tree's children

    cdef int push_parts_of(self, obj, Traits traits, PyObject* guard) except -1
    cdef int visit(self, obj, size_t flags, PyObject* guard) except -1
    cdef int drain(self) except -1
    cdef int find_held(self) except -1
    cdef bint is_repeated(self, obj) noexcept
    cdef Py_ssize_t records_with(self, obj) noexcept
    cdef bint is_item(self, obj) noexcept
    cdef list common(self)
    cdef list live(self)
