cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from onecopy._format.write.state.identity_table cimport IdentityTable

cdef enum:
    UNNUMBERED = -1  # in `nodes`: one that the writer has not come to yet


@cython.final
cdef class Weigher:
    cdef object rules
    cdef IdentityTable kinds
    cdef IdentityTable aside
    cdef IdentityTable seen
    cdef IdentityTable heavy
    cdef int64_t total
    cdef Py_ssize_t arrays_beyond

    cdef IdentityTable nodes
    cdef readonly set node_classes
    cdef bint in_node
    # The outermost instance being weighed, and how many of its family it has led to.
    cdef PyObject* first
    cdef object family
    cdef Py_ssize_t kin
    cdef bint looped
    cdef dict entangled

    cdef int traits_of(self, obj) except -1
    cdef int kind_of(self, obj) except -1
    cdef int linkage_of(self, obj) except -1
    cdef bint is_node(self, obj) except -1
    cdef int add_instance(self, obj, int traits, int depth, bint arrays) except -1
    cdef int add_each(self, parts, int depth, bint arrays) except -1
    cdef int64_t weigh_graph(self, obj) except -1
    cdef int make_node_if_linked(self, obj) except -1
    cdef int64_t weigh_sample(self, collection, Py_ssize_t count, Py_ssize_t samples) except -1
    cdef int64_t weigh(self, obj, Py_ssize_t arrays_beyond=*) except -1
    cdef int add(self, PyObject* obj, int depth, bint arrays) except -1
    cdef int add_parts(self, obj, int depth, bint arrays) except -1
    cdef bint holds_large_items(self, collection, Py_ssize_t count) except -1
