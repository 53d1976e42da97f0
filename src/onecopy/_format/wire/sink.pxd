cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t

from onecopy._format.wire.tags cimport POSITION, store_position

cdef enum:
    BUFFER = 1 << 18


@cython.final
cdef class Sink:
    cdef int fd  # or -1, to write to `spilled`
    cdef bytearray spilled
    cdef object allow_growth
    cdef int64_t allowed
    cdef int64_t expected
    cdef int64_t flushed
    cdef Py_ssize_t used
    cdef uint8_t* buffer

    cdef int will_reach(self, int64_t size) except -1
    cdef int write_at(self, int64_t position, const uint8_t* data, int64_t size) except -1
    cdef bytes take_all(self)
    cdef int flush(self) except -1
    cdef int put(self, const void* data, int64_t size) except -1
    cdef int pad(self, int64_t alignment, uint64_t remainder) except -1
    cdef int patch(self, int64_t position, const void* data, int64_t size) except -1
    cdef int patch_position(self, int64_t position, int64_t value) except -1
    cdef Window reserve(self, int64_t size)
    cdef Window window(self, int64_t position, int64_t size)


@cython.final
cdef class Window:
    cdef Sink sink
    cdef uint8_t* data
    cdef int64_t position
    cdef int64_t size
    cdef bint mapped

    cdef int commit(self) except -1
    cdef void release(self) noexcept


cdef inline int64_t tell(Sink sink) noexcept:
    return sink.flushed + sink.used


cdef inline uint8_t* claim(Sink sink, Py_ssize_t size) except NULL:
    """The next `size` bytes of the stream, at most BUFFER. A word may be stored at any of them."""
    if sink.used + size > BUFFER:
        sink.flush()
    sink.used += size
    return sink.buffer + sink.used - size


cdef inline int put_byte(Sink sink, uint8_t byte) except -1:
    claim(sink, 1)[0] = byte
    return 0


cdef inline int put_count(Sink sink, uint64_t count) except -1:
    while count >= 0x80:
        put_byte(sink, <uint8_t>(count | 0x80))
        count >>= 7
    return put_byte(sink, <uint8_t>count)


cdef inline int put_head(Sink sink, uint8_t tag, uint64_t count) except -1:
    put_byte(sink, tag)
    return put_count(sink, count)


cdef inline int put_link(Sink sink, uint8_t tag, int64_t position) except -1:
    cdef uint8_t* at = claim(sink, 1 + POSITION)
    at[0] = tag
    store_position(at + 1, position)
    return 0
