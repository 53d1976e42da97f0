"""Moves a cursor past a value without making it."""

from libc.stdint cimport int64_t

from onecopy._format.read.constants cimport constant_at, keys_at
from onecopy._format.wire.array_layout cimport Layout, take_layout
from onecopy._format.wire.cursor cimport damaged, take, take_count, take_length, take_position
from onecopy._format.wire.ndarray cimport plain_itemsize
from onecopy._format.wire.packed_numbers cimport packed_width
from onecopy._format.wire.stack_guard cimport stack_is_low
from onecopy._format.wire.tags cimport (
    AGAIN, ARRAY, BIG_INT, BYTES, CONSTANT, DICT, ELSEWHERE, FLOAT, FROZENSET, HAS_ITEMS, HAS_PAIRS, INLINE, INT8,
    INT64, LATIN1, LIST, LIVE, MARKED, MAX_DEPTH, NAMED_TUPLE, NODE, NONE, PACKED_LIST, PLACED_SET, REDUCED, SCALAR,
    SET, SHAPED_DICT, SHORT_ASCII, STATE_FOR_SETSTATE, STATE_FOR_SETTER, STATE_IS_ATTRIBUTES, SUBCLASS, TRUE, TUPLE,
    UCS2, UTF8, is_lazy,
)

from onecopy.errors import TooDeepError


cdef int skip(Source source, Cursor* cursor, int depth) except -1:
    cdef int tag = take(cursor, 1)[0]
    cdef int64_t count
    if tag >= SHORT_ASCII:
        take(cursor, tag - SHORT_ASCII)
    elif INT8 <= tag <= INT64:
        take(cursor, 1 << (tag - INT8))
    elif tag == FLOAT:
        take(cursor, 8)
    elif tag == CONSTANT or tag == LIVE:
        take_count(cursor)
    elif tag == ARRAY:
        array_skipper(cursor)
    elif tag in (LATIN1, UCS2, UTF8, BYTES, BIG_INT):
        take(cursor, take_count(cursor) * (2 if tag == UCS2 else 1))
    elif tag == PACKED_LIST:
        count = take_length(cursor)
        take(cursor, count * packed_width(cursor, take(cursor, 1)[0]))
    elif tag == SCALAR:
        take(cursor, plain_itemsize(constant_at(source, take_count(cursor))))
    elif tag == AGAIN:
        take_position(cursor)
    elif tag == MARKED or is_lazy(tag):
        skip_to_end(cursor)
    elif tag == NODE:
        take_count(cursor)
        take_count(cursor)
    elif not NONE <= tag <= TRUE:
        if depth >= MAX_DEPTH or stack_is_low(depth):
            raise TooDeepError("This record is nested too deep to step over.")
        skip_parts(source, cursor, tag, depth + 1)
    return 0


cdef inline int skip_to_end(Cursor* cursor) except -1:
    cdef int64_t end = take_position(cursor)
    take(cursor, end - (cursor.at - cursor.start))
    return 0


cdef int skip_array(Cursor* cursor) except -1:
    cdef Layout layout
    take_layout(cursor, &layout)
    if layout.flags & ELSEWHERE:
        take_count(cursor)
    if layout.flags & INLINE:
        take(cursor, layout.position - (cursor.at - cursor.start))
        take(cursor, layout.span)
    return 0


# Called through a pointer, so that its large frame is not inlined into the recursive functions.
cdef int (*array_skipper)(Cursor*) except -1
array_skipper = skip_array


cdef int skip_several(Source source, Cursor* cursor, int64_t count, int depth) except -1:
    cdef int64_t number
    for number in range(count):
        skip(source, cursor, depth)
    return 0


cdef int skip_parts(Source source, Cursor* cursor, int tag, int depth) except -1:
    cdef int64_t flags
    if tag == SHAPED_DICT:
        return skip_several(source, cursor, len(keys_at(source, take_count(cursor))), depth)
    if tag == DICT:
        return skip_several(source, cursor, 2 * take_length(cursor), depth)
    if tag == NAMED_TUPLE:
        take_count(cursor)
    if tag in (LIST, TUPLE, NAMED_TUPLE, SET, FROZENSET):
        return skip_several(source, cursor, take_length(cursor), depth)
    if tag == PLACED_SET or tag == SUBCLASS:
        return skip_several(source, cursor, 2 if tag == PLACED_SET else 4, depth)
    if tag != REDUCED:
        damaged(cursor, f"tag {tag} means nothing here")
    flags = take_count(cursor)
    skip(source, cursor, depth)
    skip_several(source, cursor, take_length(cursor), depth)
    if flags & HAS_ITEMS:
        skip_several(source, cursor, take_length(cursor), depth)
    if flags & HAS_PAIRS:
        skip_several(source, cursor, 2 * take_length(cursor), depth)
    if flags & (STATE_FOR_SETTER | STATE_IS_ATTRIBUTES):
        return skip_several(source, cursor, 2, depth)
    return skip(source, cursor, depth) if flags & STATE_FOR_SETSTATE else 0
