cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t

from onecopy._format.wire.tags cimport POSITION, store_position

cdef enum:
    BUFFER = 1 << 18  # bytes that a sink collects before it writes them


@cython.final
cdef class Sink:
    cdef int fd  # or -1, to write to `in_memory`
    cdef bytearray in_memory
    cdef object allow_growth  # called with (written, wanted, expected) sizes; returns the size allowed, or raises
    cdef object merging  # the MergingDraft of `fd`, which says what need not be written, or None
    cdef int64_t allowed  # the size up to which `allow_growth` need not be asked again
    cdef int64_t expected  # the writer's estimate of the final size
    cdef int64_t flushed  # bytes that have left the buffer
    cdef Py_ssize_t used  # bytes in the buffer
    cdef uint8_t* buffer

    cdef int will_reach(self, int64_t size) except -1
    cdef int write_at(self, int64_t position, const uint8_t* data, int64_t size) except -1
    cdef int write_file(self, int64_t position, const uint8_t* data, int64_t size) except -1
    cdef bytes take_all(self)
    cdef int flush(self) except -1
    cdef int put(self, const void* data, int64_t size) except -1
    cdef int pad(self, int64_t alignment, uint64_t remainder) except -1
    cdef int patch(self, int64_t position, const void* data, int64_t size) except -1
    cdef int patch_position(self, int64_t position, int64_t value) except -1
    cdef int truncate(self, int64_t size) except -1
    cdef Window reserve(self, int64_t size)
    cdef Window window(self, int64_t position, int64_t size)


@cython.final
cdef class Window:
    cdef Sink sink
    cdef uint8_t* data
    cdef int64_t position  # in the stream; if `mapped`, from the start of the mapping to `data`
    cdef int64_t size
    cdef bint mapped  # whether `data` is the file's own pages, and not a heap block that `commit` writes

    cdef int commit(self) except -1
    cdef void release(self) noexcept


cdef inline int64_t tell(Sink sink) noexcept:
    return sink.flushed + sink.used


cdef inline uint8_t* claim(Sink sink, Py_ssize_t size) except NULL:
    """Append `size` bytes, at most BUFFER, for the caller to fill. A whole word may be stored at any of them."""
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
    """Write a tag and a count."""
    put_byte(sink, tag)
    return put_count(sink, count)


cdef inline int put_link(Sink sink, uint8_t tag, int64_t position) except -1:
    """Write a tag and a position."""
    cdef uint8_t* at = claim(sink, 1 + POSITION)
    at[0] = tag
    store_position(at + 1, position)
    return 0
