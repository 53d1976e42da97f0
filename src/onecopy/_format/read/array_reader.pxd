from onecopy._format.read.source cimport ReadState, Source
from onecopy._format.wire.array_layout cimport Layout

cdef object take_array(Source source, ReadState* reading, Layout* layout, dtype)
cdef object take_referenced(Source source, ReadState* reading)
