from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

cdef enum:
    SLACK = 32  # bytes past any request, so that whole words can be stored and loaded

# All zeros is an empty buffer.
cdef struct Buffer:
    uint8_t* data
    int64_t size
    int64_t capacity

cdef int grow(Buffer* buffer, int64_t more) except -1 nogil
cdef int out_of_memory() except -1 nogil
cdef void release(Buffer* buffer) noexcept nogil


cdef inline uint8_t* room(Buffer* buffer, int64_t more) except NULL nogil:
    """The buffer's end, with space for `more` bytes. The caller adds what it uses to `size`."""
    if buffer.size + more + SLACK > buffer.capacity:
        grow(buffer, more)
    return buffer.data + buffer.size


cdef inline int append(Buffer* buffer, const void* data, int64_t size) except -1 nogil:
    memcpy(room(buffer, size), data, size)
    buffer.size += size
    return 0


cdef inline int append_number(Buffer* buffer, int64_t number) except -1 nogil:
    return append(buffer, &number, 8)
