from libc.stdint cimport int64_t, uint8_t

from onecopy._format.encode.block cimport Encoder

cdef int put_date(Encoder* encoder, int64_t ticks, int64_t per_day) except -1 nogil
cdef int put_datetime(Encoder* encoder, int64_t ticks, int64_t per_day, int64_t shift) except -1 nogil
cdef int put_time(Encoder* encoder, int64_t ticks, int64_t per_day) except -1 nogil
cdef int put_duration(Encoder* encoder, int64_t ticks, int64_t per_day) except -1 nogil
cdef int put_decimal(Encoder* encoder, const uint8_t* number, int width, int64_t scale) except -1 nogil
