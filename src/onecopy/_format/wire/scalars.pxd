# Numbers and text: each encoder beside its decoder. Inline, because they are most of the work.

from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_FromDouble
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from onecopy._format.wire.cpython cimport (
    PyUnicode_DATA, PyUnicode_FromOrdinal, PyUnicode_GET_LENGTH, PyUnicode_IS_ASCII, PyUnicode_New, ready,
)
from onecopy._format.wire.cursor cimport Cursor, damaged, take
from onecopy._format.wire.sink cimport Sink, claim
from onecopy._format.wire.tags cimport FLOAT, INT8, INT16, INT32, INT64, SHORT_ASCII, load_word

cdef enum:
    SHORT_TEXT = 64  # characters: up to here, decoding time matters more than size

cdef int put_big_int(Sink sink, number) except -1
cdef object take_big_int(Cursor* cursor)
cdef int put_other_text(Sink sink, text) except -1
cdef object take_other_text(Cursor* cursor, int tag)


cdef inline int put_word(Sink sink, uint8_t tag, const void* word, Py_ssize_t width) except -1:
    """Write a tag and the low `width` bytes of the 8 at `word`."""
    cdef uint8_t* at = claim(sink, 1 + width)
    at[0] = tag
    memcpy(at + 1, word, 8)
    return 0


cdef inline int put_int(Sink sink, number) except -1:
    cdef int overflow
    cdef int64_t value = PyLong_AsLongLongAndOverflow(number, &overflow)
    if overflow:
        return put_big_int(sink, number)
    if value == <int8_t>value:
        return put_word(sink, INT8, &value, 1)
    if value == <int16_t>value:
        return put_word(sink, INT16, &value, 2)
    if value == <int32_t>value:
        return put_word(sink, INT32, &value, 4)
    return put_word(sink, INT64, &value, 8)


cdef inline int64_t take_int(Cursor* cursor, int tag) except? -1:
    cdef int width = 1 << (tag - INT8)
    cdef int unused = 64 - 8 * width
    return <int64_t>(load_word(take(cursor, width)) << unused) >> unused


cdef inline int put_float(Sink sink, number) except -1:
    cdef double value = PyFloat_AS_DOUBLE(number)
    return put_word(sink, FLOAT, &value, 8)


cdef inline object take_float(Cursor* cursor):
    cdef double value
    memcpy(&value, take(cursor, 8), 8)
    return PyFloat_FromDouble(value)


cdef inline int put_text(Sink sink, text) except -1:
    ready(text)
    cdef Py_ssize_t length = PyUnicode_GET_LENGTH(text)
    if length >= 0x80 or not PyUnicode_IS_ASCII(text):
        return put_other_text(sink, text)
    cdef uint8_t* at = claim(sink, 1 + length)
    at[0] = SHORT_ASCII + length
    memcpy(at + 1, PyUnicode_DATA(text), length)
    return 0


cdef inline bint copy_ascii(uint8_t* target, const uint8_t* source, int64_t size) noexcept nogil:
    """Copy a short text, and return whether it is ASCII. Overlapping words take fewer steps than a call to memcpy."""
    cdef uint64_t word, seen = 0
    cdef uint32_t head, tail
    cdef int64_t done = 0
    if size >= 8:
        while done < size - 8:
            word = load_word(source + done)
            memcpy(target + done, &word, 8)
            seen, done = seen | word, done + 8
        word = load_word(source + size - 8)
        memcpy(target + size - 8, &word, 8)
        seen |= word
    elif size >= 4:
        memcpy(&head, source, 4)
        memcpy(&tail, source + size - 4, 4)
        memcpy(target, &head, 4)
        memcpy(target + size - 4, &tail, 4)
        seen = head | tail
    elif size:
        target[0], target[size >> 1], target[size - 1] = source[0], source[size >> 1], source[size - 1]
        seen = source[0] | source[size >> 1] | source[size - 1]
    return seen & 0x8080808080808080ULL == 0


cdef inline object take_short_ascii(Cursor* cursor, Py_ssize_t length):
    cdef const uint8_t* source = take(cursor, length)
    if length == 1:
        return PyUnicode_FromOrdinal(source[0])
    text = PyUnicode_New(length, 127)
    if not copy_ascii(<uint8_t*>PyUnicode_DATA(text), source, length):
        damaged(cursor, "text is not the ASCII that it claims to be")
    return text
