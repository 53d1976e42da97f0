"""A source together with the lazy collections that can be opened on it."""

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from onecopy._codec.cursor cimport seek, take, take_position
from onecopy._codec.format cimport LAZY_DICT, LAZY_LIST, MAPPABLE
from onecopy._codec.node cimport open_node
from onecopy._codec.reader cimport read, read_part
from onecopy._codec.shared_dict cimport open_dict
from onecopy._codec.shared_list cimport open_list
from onecopy._codec.source cimport Reading, Source, begin, forget_marks

from onecopy._codec.object_array import SharedObjectArray


cdef class Store(Source):
    cdef object open_lazy(self, int64_t position):
        cdef Reading reading
        begin(&reading, self)
        seek(&reading.cursor, position)
        cdef int tag = take(&reading.cursor, 1)[0]
        if tag == LAZY_LIST:
            return open_list(self, position)
        if tag == LAZY_DICT:
            return open_dict(self, position)
        take_position(&reading.cursor)
        reading.map_from = MAPPABLE
        dtype = read(self, &reading)
        numbers = read(self, &reading)
        return SharedObjectArray(open_list(self, reading.cursor.at - reading.cursor.start), numbers, dtype)

    cdef object open_node(self, int64_t class_number, int64_t number):
        return open_node(self, class_number, number)

    def roots(self, positions):
        """Open what `Writer.add` wrote. Its arrays are not copied: they lie on one private mapping."""
        cdef Reading reading
        begin(&reading, self)
        children = {}
        mapping = None if self.segment is None else self.segment.private(0, self.view.len)
        reading.children = <PyObject*>children
        reading.mapping = NULL if mapping is None else <PyObject*>mapping
        opened = []
        try:
            for position in positions:
                seek(&reading.cursor, position)
                opened.append(read_part(self, &reading))
        finally:
            forget_marks(&reading)
        return opened
