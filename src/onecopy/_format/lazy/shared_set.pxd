from libc.stdint cimport int64_t

from onecopy._format.read.source cimport Source

cpdef object open_set(Source source, int64_t position)
