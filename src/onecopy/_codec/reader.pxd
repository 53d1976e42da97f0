from onecopy._codec.source cimport Reading, Source

cdef object read(Source source, Reading* reading)
cdef object read_part(Source source, Reading* reading)
