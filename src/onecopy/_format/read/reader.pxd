from onecopy._format.read.source cimport ReadState, Source

cdef object read(Source source, ReadState* reading)
cdef object read_part(Source source, ReadState* reading)
cdef int blame_source(Source source, error) except -1
cdef tuple take_object_head(Source source, ReadState* reading)
cdef object as_key(Source source, key)
