from libc.stdint cimport int64_t, uint8_t

from onecopy._format.wire.cursor cimport Cursor

cdef int64_t index_texts(Cursor* entries, int64_t start, uint8_t* index, int64_t count, int64_t slots) except -1
