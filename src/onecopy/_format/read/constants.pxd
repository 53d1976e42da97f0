cimport cython
from libc.stdint cimport int64_t

from onecopy._format.read.source cimport Source
from onecopy._format.wire.cpython cimport item_at, item_count
from onecopy._format.wire.cursor cimport Cursor


@cython.final
cdef class Shape:
    cdef tuple keys
    cdef dict template


cdef object load_constant(Source source, int64_t number)
cdef tuple keys_at(Source source, int64_t number)
cdef object take_text(Cursor* cursor, int tag)


cdef inline object constant_at(Source source, int64_t number):
    if number < item_count(source.constants) and <object>item_at(source.constants, number) is not None:
        return <object>item_at(source.constants, number)
    return load_constant(source, number)
