"""Encodes and decodes big ints, and long or non-ASCII text. The common cases are inline in scalars.pxd."""

from cpython.bytes cimport PyBytes_FromStringAndSize

from onecopy._format.wire.cpython cimport (
    PyUnicode_AsEncodedString, PyUnicode_DecodeLatin1, PyUnicode_DecodeUTF8, PyUnicode_KIND,
)
from onecopy._format.wire.cursor cimport take_count
from onecopy._format.wire.sink cimport put_head
from onecopy._format.wire.tags cimport BIG_INT, LATIN1, UCS2, UTF8

cdef enum:
    TEXT_PIECE = 1 << 20  # characters encoded at a time


cdef int put_big_int(Sink sink, number) except -1:
    cdef bytes digits = number.to_bytes(number.bit_length() // 8 + 1, "little", signed=True)
    put_head(sink, BIG_INT, len(digits))
    return sink.put(<char*>digits, len(digits))


cdef object take_big_int(Cursor* cursor):
    cdef int64_t size = take_count(cursor)
    return int.from_bytes(PyBytes_FromStringAndSize(<const char*>take(cursor, size), size), "little", signed=True)


cdef int64_t utf8_size(text) noexcept:
    cdef Py_ssize_t i, length = PyUnicode_GET_LENGTH(text)
    cdef const void* data = PyUnicode_DATA(text)
    cdef bint narrow = PyUnicode_KIND(text) == 2
    cdef int64_t size = length
    cdef uint32_t char
    for i in range(length):
        char = (<const uint16_t*>data)[i] if narrow else (<const uint32_t*>data)[i]
        size += (char >= 0x80) + (char >= 0x800) + (char >= 0x10000)  # each limit passed takes one more byte
    return size


cdef int put_other_text(Sink sink, text) except -1:
    """Store characters as CPython holds them, so that reading is a copy, unless UTF-8 is much smaller."""
    cdef Py_ssize_t start, length = PyUnicode_GET_LENGTH(text)
    cdef int width = PyUnicode_KIND(text)
    cdef int64_t size = 0
    cdef bytes piece
    if width == 4 or (width == 2 and length > SHORT_TEXT):
        size = utf8_size(text)
    if size and (width == 4 or 2 * size < 3 * length):
        put_head(sink, UTF8, size)
        for start in range(0, length, TEXT_PIECE):
            piece = PyUnicode_AsEncodedString((<str>text)[start:start + TEXT_PIECE], "utf-8", "surrogatepass")
            sink.put(<char*>piece, len(piece))
        return 0
    put_head(sink, LATIN1 if width == 1 else UCS2, length)
    return sink.put(PyUnicode_DATA(text), length * width)


cdef object take_other_text(Cursor* cursor, int tag):
    cdef int64_t i, length = take_count(cursor)
    if tag == LATIN1:
        return PyUnicode_DecodeLatin1(<const char*>take(cursor, length), length, NULL)
    if tag == UTF8:
        try:
            return PyUnicode_DecodeUTF8(<const char*>take(cursor, length), length, "surrogatepass")
        except UnicodeDecodeError:
            damaged(cursor, "text is not the UTF-8 that it claims to be")
    cdef const uint8_t* source = take(cursor, 2 * length)
    text = PyUnicode_New(length, 0xFFFF)
    memcpy(PyUnicode_DATA(text), source, 2 * length)
    for i in range(length):
        if source[2 * i + 1]:
            return text
    damaged(cursor, "text is wider than its characters")  # it would not equal the same text
