from onecopy._codec.layout cimport Layout
from onecopy._codec.source cimport Reading, Source

cdef object take_array(Source source, Reading* reading, Layout* layout, dtype)
cdef object take_live(Source source, Reading* reading)
