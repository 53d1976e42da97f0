from libc.stdint cimport int64_t

from onecopy._format.write.node_writer cimport NodeWriter
from onecopy._format.write.state.error_path cimport Step
from onecopy._format.write.state.identity_table cimport IdentityTable


cdef class StoreWriter(NodeWriter):
    cdef IdentityTable collections  # the position of each aliased lazy collection that has been written
    cdef dict lazy_members  # for the collection being written: (class, member) to whether it is lazy
    cdef int64_t root_count
    cdef IdentityTable held  # under exact=True: live objects that may be stored after all, if they are records
    cdef dict held_at  # those of the current root that have been, by position
    cdef object flat_root  # a root whose items are all to be records, however heavy

    cdef int put_item(self, item, bint aliased, int lazy_items) except -1
    cdef bint put_held(self, record, int lazy_items) except -1
    cdef int put_collection(self, obj, int plain_kind, bint aliased) except -1
    cdef int put_key(self, key) except -1
    cdef int put_header(self, int tag, int plain_kind, int packing, int64_t count, int64_t slots) except -1
    cdef void estimate_size(self, int64_t first, Py_ssize_t done, Py_ssize_t count) noexcept
    cdef int put_list(self, sequence, int plain_kind) except -1
    cdef int lazy_items_of(self, collection, Py_ssize_t count) except -1
    cdef int put_subclass(self, obj, bint aliased) except -1
    cdef int put_members(self, members, int plain_kind) except -1
    cdef int put_object_head(self, dtype, tuple shape, size) except -1
    cdef int put_objects(self, array) except -1
    cdef bint has_findable_keys(self, mapping) except -1
    cdef bint has_stable_keys(self, mapping, Step* step) except -1
    cdef int put_mapping(self, original, int plain_kind) except -1
