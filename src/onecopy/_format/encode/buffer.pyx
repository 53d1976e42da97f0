"""Growing bytes, for code that runs without the GIL."""

from libc.stdlib cimport free, realloc

from onecopy._os.memory_limits import check_room

cdef enum:
    LARGE = 32 << 20  # bytes from which growth is slower, and checked against the free memory


cdef int grow(Buffer* buffer, int64_t more) except -1 nogil:
    cdef int64_t needed = buffer.size + more + SLACK
    cdef int64_t capacity = max(needed, buffer.capacity + (buffer.capacity >> (0 if needed < LARGE else 2)), 4096)
    if capacity > LARGE:
        with gil:
            check_room(capacity - buffer.size, "One record")
    cdef void* data = realloc(buffer.data, capacity)
    if data == NULL:
        out_of_memory()
    buffer.data, buffer.capacity = <uint8_t*>data, capacity
    return 0


cdef int out_of_memory() except -1 nogil:
    with gil:
        raise MemoryError()


cdef void release(Buffer* buffer) noexcept nogil:
    free(buffer.data)
    buffer.data, buffer.size, buffer.capacity = NULL, 0, 0
