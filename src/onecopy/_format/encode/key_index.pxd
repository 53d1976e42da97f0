from libc.stdint cimport int64_t, uint8_t

from onecopy._format.encode.buffer cimport Buffer

cdef int64_t index_keys(
    const uint8_t* entries, int64_t start, uint8_t* index, int64_t count, int64_t slots, Buffer* scratch
) except -1 nogil
