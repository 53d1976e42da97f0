from libc.stdint cimport int64_t, uint8_t

from onecopy._format.read.source cimport Source


cdef class RecordSource(Source):
    cdef object decode_at(self, const uint8_t* start, int64_t size)
