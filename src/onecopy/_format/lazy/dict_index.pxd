cimport cython
from libc.stdint cimport int64_t

from onecopy._format.read.source cimport LazyHeader, ReadState, Source


@cython.final
cdef class DictIndex:
    cdef Source source
    cdef int64_t position
    cdef LazyHeader lazy
    cdef dict children  # in a small dict: the lazy collections opened inside it, by position

    cdef int start(self, ReadState* reading) except -1
    cdef bint find(self, key, ReadState* reading) except -1
    cdef bint probe(self, key, ReadState* reading) except -1
    cdef bint key_matches(self, key, ReadState* reading) except -1
    cdef object read_key(self, ReadState* reading)
    cdef bytearray local_table(self)
    cdef object key_at(self, int64_t index, ReadState* reading)
    cdef object trailer(self)
    cdef object default_factory(self)


cdef DictIndex open_index(Source source, int64_t position, int tag)


cdef inline int64_t position_of(ReadState* reading) noexcept:
    return reading.cursor.at - reading.cursor.start
