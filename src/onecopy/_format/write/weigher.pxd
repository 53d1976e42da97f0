cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from onecopy._format.write.state.identity_table cimport IdentityTable

cdef enum:
    UNNUMBERED = -1  # in `nodes`: one that the writer has not come to yet
    # The kinds of value in `aside`.
    BY_REFERENCE = 0
    WAITING = 2
    OPEN_COLLECTION = 1  # a flag in the lowest bit; the bits above it are the collection's position


@cython.final
cdef class Weigher:
    cdef object rules
    cdef IdentityTable class_traits
    # The objects that weigh nothing and are not walked, because they will not be copied where they are met:
    # - BY_REFERENCE: one that was given to `set_aside`. The writer stores a LIVE reference to it.
    # - OPEN_COLLECTION: a lazy collection that StoreWriter is in the middle of. The writer stores a link to it.
    #   Under exact=True, where no object may be stored twice, so are those that it has finished.
    # - WAITING: under exact=True, a root or a part that must be a lazy collection wherever it is met first.
    # One table has both, so that an aliased value costs the weigher and the writer one lookup each.
    cdef IdentityTable aside
    cdef IdentityTable seen  # the aliased objects that this call of `weigh` has met: the depth of each, or CLOSED
    cdef IdentityTable heavy  # the weights of large aliased objects, kept between calls
    # The same for common objects of any size. That survives the making of a node, so it has their family too.
    cdef IdentityTable common, common_families
    cdef IdentityTable common_with_arrays  # the same, for the calls in which some arrays count
    cdef IdentityTable weightless  # under exact=True: the common containers, which a read finds decoded or lazy
    cdef bint is_exact
    cdef bint skips_sets  # whether a long set is lazy wherever it is
    cdef int64_t total
    cdef int64_t limit  # beyond which the walk stops
    cdef Py_ssize_t heaviest_text  # the most that one string weighs
    cdef int64_t heaviest_common  # the weight of the heaviest common object that the last call has met again
    cdef int shallowest_cycle  # the least depth of an open object that the walk has come back to
    cdef Py_ssize_t instance_count
    cdef Py_ssize_t sibling_count  # the length of the container whose item is being added
    cdef Py_ssize_t arrays_beyond

    cdef IdentityTable nodes  # each node's number, or UNNUMBERED
    cdef readonly set node_classes  # all their instances are nodes
    cdef bint in_node  # whether a node's fields are being written; nearly any instance in them is a node too
    # The outermost instance being weighed, its `kinds.family_of`, how many others of that family it has led to,
    # and whether it has led back to itself.
    cdef PyObject* outermost
    cdef object family
    cdef Py_ssize_t family_count
    cdef bint has_cycle
    cdef dict linked_weights  # during `holds_large_items`: the total weight of large linked instances, by class

    cdef bint has_memories(self) noexcept
    cdef int forget(self) except -1
    cdef int traits_of(self, obj) except -1
    cdef int kind_of(self, obj) except -1
    cdef int linkage_of(self, obj) except -1
    cdef bint is_node(self, obj) except -1
    cdef int add_instance(self, obj, int traits, int depth, bint with_arrays) except -1
    cdef int add_each(self, parts, int depth, bint with_arrays) except -1
    cdef int64_t weigh_graph(self, obj) except -1
    cdef int make_node_if_linked(self, obj) except -1
    cdef int64_t weigh_sample(self, collection, Py_ssize_t count, Py_ssize_t samples) except -1
    cdef int64_t weigh(self, obj, Py_ssize_t arrays_beyond=*) except -1
    cdef int64_t weigh_up_to(self, obj, int64_t limit) except -1
    cdef bint add_remembered(self, obj, bint with_arrays) except -1
    cdef int add_aliased(self, obj, int depth, bint with_arrays, bint is_common) except -1
    cdef int add(self, PyObject* obj, int depth, bint with_arrays) except -1
    cdef int add_parts(self, obj, int depth, bint with_arrays) except -1
    cdef bint holds_large_items(self, collection, Py_ssize_t count) except -1
