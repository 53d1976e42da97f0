cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint8_t

from onecopy._format.read.source cimport Source

# One node's stored fields: their names, and how far before the header each begins.
cdef struct Body:
    int64_t header
    const uint8_t* distances
    int width


@cython.final
cdef class NodeClass:
    cdef readonly object cls
    cdef readonly bint stateful  # whether the class has pickling hooks, so that its nodes store a reduction
    cdef object lazy_type
    cdef bint needs_dict  # whether its methods in C take for granted that an instance has one


@cython.final
cdef class Anchor:
    cdef Source source
    cdef NodeClass node_class
    cdef int64_t class_number
    cdef int64_t number
    cdef tuple names  # of its fields; None until the first is read, and `body` is unset until then
    cdef Body body
    cdef dict overlay  # attributes that this process has added
    cdef PyObject* finalized_node  # borrowed: the node, if it stayed in the table when its finalizer ran
    cdef bint has_own_dict  # under exact=True: whether the node's real dict is the one that the ledger has
    cdef object restored  # for a stateful node: the attributes that its hooks made, or None


cdef NodeClass class_at(Source source, int64_t number)
cdef object open_node(Source source, int64_t class_number, int64_t number)
cdef tuple find_body(Source source, int64_t number, Body* body)
cdef int64_t field_position(const Body* body, Py_ssize_t index) noexcept
cdef Anchor anchor_of(node)
cdef int adopt_nodes(Source exact, Source fresh) except -1
cdef int settle_nodes(Source source) except -1


cdef inline int64_t attributes_key(int64_t number, bint of_slots) noexcept:
    """Where an exact store's ledger has a node's dict, or a dict of its slots. No position is negative."""
    return -2 * number - 1 - of_slots
