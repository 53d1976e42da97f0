"""Encodes Python values with no positions in them, so that their bytes can lie anywhere in a block."""

from libc.stdint cimport int64_t

from onecopy._format.write.value_writer cimport BUILT_IN, ValueWriter

from onecopy._format.pytypes import kinds


cdef class FlatWriter(ValueWriter):
    """It copies what a value has twice. Its constants are numbered by `number_for(encoded, is_optional)`."""

    def __cinit__(self, *args):
        self.path.verb, self.path.remedy, self.path.root = "load", "or leave the column out", "a cell"

    def use_table(self, number_for):
        self.constants.shared_table = number_for

    def encode(self, value):
        self.put(value, False)
        return self.sink.take_all()

    cdef int put_compound(self, obj, bint aliased, bint large) except -1:
        cdef int kind = BUILT_IN if type(obj) in (str, bytes, list, tuple, dict) else self.weigher.kind_of(obj)
        if kind in (kinds.CONSTANT_BY_NAME, kinds.NUMPY_DTYPE, kinds.NUMPY_SCALAR):
            return ValueWriter.put_compound(self, obj, False, False)
        return self.put_contents(obj, kind, False, False)

    cdef int64_t referenced_number(self, obj) except -1:
        return self.path.refuse(obj, "it has a meaning only in this process. Save it as plain data")

    cdef int put_array(self, array, bint aliased) except -1:
        return self.path.refuse(array, "its Arrow type makes arrays. Save it as lists")
