from libc.stdint cimport int64_t

from onecopy._codec.source cimport Reading, Source

cdef object read(Source source, Reading* reading)
cdef object read_part(Source source, Reading* reading)
cdef object constant_at(Source source, int64_t number)
cdef tuple keys_at(Source source, int64_t number)
cdef int explain(Source source, error) except -1
cdef tuple take_object_head(Source source, Reading* reading)
cdef object as_key(Source source, key)
