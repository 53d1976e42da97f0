# A bounds-checked place in a buffer. Every read of the format goes through `take` or `take_count`.

from libc.stdint cimport int64_t, uint8_t, uint64_t

from onecopy._format.wire.tags cimport POSITION, load_position

cdef struct Cursor:
    const uint8_t* start
    const uint8_t* at
    const uint8_t* end  # TAIL bytes before the buffer's real end

cdef int damaged(Cursor* cursor, str what) except -1


cdef inline const uint8_t* take(Cursor* cursor, uint64_t size) except NULL:
    """Return the next `size` bytes, and move past them."""
    cdef const uint8_t* taken = cursor.at
    if size > <uint64_t>(cursor.end - taken):
        damaged(cursor, "a value runs past the end")
    cursor.at = taken + size
    return taken


cdef inline int64_t take_count(Cursor* cursor) except -1:
    """Read a count: a number in groups of seven bits, lowest first. It is at most 2**56."""
    cdef uint64_t byte = take(cursor, 1)[0]
    if byte < 0x80:
        return byte
    cdef uint64_t count = byte & 0x7F
    cdef int shift
    for shift in range(7, 56, 7):
        byte = take(cursor, 1)[0]
        count |= (byte & 0x7F) << shift
        if byte < 0x80:
            return count
    return damaged(cursor, "a count is too long")


cdef inline int64_t take_length(Cursor* cursor) except -1:
    """Read a count of values that follow. Each takes a byte at least, which bounds what is allocated."""
    cdef int64_t count = take_count(cursor)
    if count > cursor.end - cursor.at:
        damaged(cursor, "a length runs past the end")
    return count


cdef inline int64_t take_position(Cursor* cursor) except -1:
    return load_position(take(cursor, POSITION))


cdef inline int seek(Cursor* cursor, int64_t position) except -1:
    if <uint64_t>position > <uint64_t>(cursor.end - cursor.start):
        damaged(cursor, "a position lies past the end")
    cursor.at = cursor.start + position
    return 0
