from cpython.ref cimport PyObject

from onecopy._format.read.array_state cimport Bytes
from onecopy._format.wire.parts cimport Pointers, Traits

cdef enum:
    MAPPED_COST = 1 << 16  # of asking the kernel for an array's written pages
    NEAR_LINKS = 6

# The objects in a record that are not its own, all owned: the first few here, and the rest in a dict by id.
cdef struct Links:
    int count
    PyObject* near[NEAR_LINKS]
    PyObject* far


cdef class Snapshot:
    cdef object root
    cdef Pointers words
    cdef Py_ssize_t owned  # the pointers among so many words are owned
    cdef Py_ssize_t own_references  # to the root, from the snapshot and from the record itself
    cdef Py_ssize_t witness  # the first word of the part that was last found held, or 0
    cdef list states  # what `state_of` gave for each part that has a state, in order
    cdef Bytes raw  # the states of the plain arrays and tensors, in order
    cdef list pickled  # if set before `take`: each opaque part, with its pickle. That shows most edits, not all
    cdef bint has_links
    cdef bint is_opaque  # whether it has a part that could change unseen

    cdef int take(self, root, Links* links) except -1
    cdef int expand(self, PyObject* part, Py_ssize_t references) except -1
    cdef Py_ssize_t cost(self) except -1
    cdef bint is_held(self) noexcept
    cdef bint holds_part(self) noexcept
    cdef bint is_changed(self, bint allows_caches=*) except -1
    cdef bint has_only_cached(self, mapping, PyObject** items, Py_ssize_t count) except -1
    cdef void release(self) noexcept


cdef bint is_immutable(obj) except -1
cdef int add_link(Links* links, obj) except -1
cdef void forget_links(Links* links) noexcept


cdef inline bint is_pointer(PyObject* word) noexcept:
    return word != NULL and not <size_t>word & 1
