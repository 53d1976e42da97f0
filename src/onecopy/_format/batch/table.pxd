cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t

from onecopy._format.read.source cimport Source
from onecopy._format.wire.array_layout cimport Layout
from onecopy._format.wire.cursor cimport Cursor
from onecopy._format.wire.tags cimport INLINE, load_position, load_word

cdef enum:
    HEAD_WORDS = 6


@cython.final
cdef class Table:
    cdef object owner  # of the memory: an array, a tensor or a Source
    cdef bint are_tensors
    cdef int element
    cdef Layout row
    # For stored rows: the bytes of a descriptor before its array's data, and those after. Masks leave out the rest.
    cdef uint64_t head[HEAD_WORDS]
    cdef uint64_t head_masks[HEAD_WORDS]
    cdef uint64_t tail, tail_mask
    cdef int head_size, tail_size  # no other descriptor matches if `head_size` is 0
    cdef int position_at  # in the head
    cdef const uint8_t* base  # the address that positions count from, or NULL for the start of the cursor's bytes
    cdef int64_t first_position, last_position  # at which a row fits in the memory at `base`


cdef Table table_of(array, bint is_tensor, Layout* whole, const uint8_t** first)
cdef Table stored_table(Source source, Cursor* cursor, const uint8_t** first)


cdef inline const uint8_t* take_row(Table table, Cursor* cursor) noexcept:
    """If the value at the cursor differs from the table's only in its position: its first element, and else NULL.

    The cursor, which must read the table's source, is then left after it.
    """
    cdef const uint8_t* at = cursor.at
    cdef int word
    cdef uint64_t differences = 0
    cdef bint is_inline = table.row.flags & INLINE
    if table.head_size == 0 or table.head_size > cursor.end - at:
        return NULL
    for word in range((table.head_size + 7) >> 3):
        differences |= (load_word(at + 8 * word) ^ table.head[word]) & table.head_masks[word]
    cdef int64_t position = load_position(at + table.position_at)
    at += table.head_size
    if differences or (is_inline and position < at - cursor.start):
        return NULL
    if (is_inline or table.base == NULL) and position + table.row.span > cursor.end - cursor.start:
        return NULL
    if table.base != NULL and not table.first_position <= position <= table.last_position:
        return NULL
    if is_inline:
        at = cursor.start + position + table.row.span
    if table.tail_size > cursor.end - at or (load_word(at) ^ table.tail) & table.tail_mask:
        return NULL
    cursor.at = at + table.tail_size
    return (cursor.start if table.base == NULL else table.base) + position + table.row.lead
