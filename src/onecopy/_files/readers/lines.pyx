"""Encodes lines of text, each as a string."""

from libc.stdint cimport int64_t, uint8_t

from onecopy._format.encode.block cimport Block, Encoder, check_text, put_text, start_item
from onecopy._format.encode.buffer cimport append
from onecopy._format.encode.utf8 cimport LF, after_line_end, find_break, is_continuation, skip_spaces


def put_lines(bytes data not None, Py_ssize_t start, Py_ssize_t stop, Block block not None, bint keeps_blanks):
    """Returns the indices of the first line that it dropped and of the last that it kept, or -1."""
    cdef const uint8_t* base = data
    cdef const uint8_t* at = base + start
    cdef const uint8_t* end
    cdef int64_t first_dropped = -1, last_kept = -1
    cdef Encoder* encoder = &block.encoder
    with nogil:
        while at < base + stop:
            end = find_break(at, base + stop, LF)
            if keeps_blanks or skip_spaces(at, end) < end:
                start_item(encoder)
                put_text(encoder, at, end - at)
                last_kept = at - base
            elif first_dropped < 0:
                first_dropped = at - base
            at = after_line_end(end, base + stop)
    return first_dropped, last_kept


def put_part(bytes data not None, Py_ssize_t start, bint is_last, Block block not None):
    """Append a part of a long line. Returns the next index, whether the line ends, and whether the part is blank."""
    cdef const uint8_t* base = data
    cdef const uint8_t* at = base + start
    cdef const uint8_t* limit = base + (len(data) if is_last else max(len(data) - 2, start))
    cdef const uint8_t* end = find_break(at, limit, LF)
    cdef bint is_ended = end < limit or is_last
    cdef int i
    for i in range(0 if is_ended else 3):
        end -= end > at and is_continuation(end[0])
    check_text(at, end - at, False)
    append(&block.encoder.out, at, end - at)
    return (after_line_end(end, base + len(data)) if is_ended else end) - base, is_ended, skip_spaces(at, end) == end
