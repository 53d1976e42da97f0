from libc.stdint cimport int64_t

from onecopy._format.write.laziness cimport Laziness
from onecopy._format.write.value_writer cimport ValueWriter


cdef class NodeWriter(ValueWriter):
    cdef Laziness laziness  # only under exact=True
    cdef list queue  # every node, by number
    cdef bytearray headers  # the position of each one that has been written
    cdef int64_t first_node_position  # of the first reference to one
    cdef dict plans  # each class's ClassPlan
    cdef dict shapes  # the constant's number for each tuple of field names

    cdef int put_large(self, obj, bint aliased) except -1
    cdef object plan_for(self, obj)
    cdef int put_waiting_nodes(self) except -1
    cdef int put_body(self, node) except -1
    cdef list links_of(self, node)
    cdef int put_body_header(self, int64_t shape, const int64_t* starts, Py_ssize_t count) except -1
    cdef int64_t shape_for(self, plan_object, node, fields) except -1
    cdef int64_t put_node_index(self) except -1
