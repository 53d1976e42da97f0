"""The rarer numbers and text, and packed lists. The common cases are inline in leaves.pxd."""

from cpython.bytes cimport PyBytes_FromStringAndSize

from onecopy._codec.cpython_extras cimport (
    PyUnicode_AsEncodedString, PyUnicode_DecodeLatin1, PyUnicode_DecodeUTF8, PyUnicode_KIND, item_at, item_count,
)
from onecopy._codec.cursor cimport take_count
from onecopy._codec.format cimport AS_I64, BIG_INT, LATIN1, UCS2, UNPACKED, UTF8
from onecopy._codec.sink cimport put_head

cdef enum:
    SHORT_TEXT = 64  # up to here, decoding time matters more than size
    TEXT_PIECE = 1 << 20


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
        size += (char >= 0x80) + (char >= 0x800) + (char >= 0x10000)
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


cdef int packing_for(sequence) except -1:
    """The narrowest exact packing for a list or tuple that is all ints or all floats."""
    cdef Py_ssize_t i, count = item_count(sequence)
    cdef int64_t value, low = 0, high = 0
    cdef int overflow
    cdef double real
    cdef bint narrow = True
    if count == 0:
        return UNPACKED
    if type(<object>item_at(sequence, 0)) is float:
        for i in range(count):
            if type(<object>item_at(sequence, i)) is not float:
                return UNPACKED
            real = PyFloat_AS_DOUBLE(<object>item_at(sequence, i))
            narrow = narrow and -3e38 < real < 3e38 and <float>real == real
        return AS_F32 if narrow else AS_F64
    for i in range(count):
        if type(<object>item_at(sequence, i)) is not int:
            return UNPACKED
        value = PyLong_AsLongLongAndOverflow(<object>item_at(sequence, i), &overflow)
        if overflow:
            return UNPACKED
        low, high = min(low, value), max(high, value)
    if low >= 0 and high <= 0xFFFF:
        return AS_U8 if high <= 0xFF else AS_U16
    if low == <int16_t>low and high == <int16_t>high:
        return AS_I8 if low == <int8_t>low and high == <int8_t>high else AS_I16
    return AS_I32 if low == <int32_t>low and high == <int32_t>high else AS_I64


cdef int put_packed(Sink sink, sequence, Py_ssize_t count, int packing) except -1:
    """Returns 1 if another thread changed the list so that it no longer fits the packing."""
    cdef Py_ssize_t i
    cdef uint8_t* at
    cdef uint64_t word = 0
    cdef int overflow, width = packing & 15
    cdef int unused = 64 - 8 * width
    cdef double wide
    cdef float narrow
    for i in range(count):
        at = claim(sink, width)  # may let other threads run
        if i >= item_count(sequence):
            return 1
        item = <object>item_at(sequence, i)
        if packing == AS_F32 or packing == AS_F64:
            if type(item) is not float:
                return 1
            wide = PyFloat_AS_DOUBLE(item)
            narrow = <float>wide
            if packing == AS_F64:
                memcpy(at, &wide, 8)
            elif narrow == wide:
                memcpy(at, &narrow, 4)
            else:
                return 1
        else:
            if type(item) is not int:
                return 1
            word = PyLong_AsLongLongAndOverflow(item, &overflow)
            if packing == AS_U8 or packing == AS_U16:
                overflow |= word >> (8 * width) != 0
            else:
                overflow |= <int64_t>(word << unused) >> unused != <int64_t>word
            if overflow:
                return 1
            memcpy(at, &word, 8)
    return 0


cdef int packed_width(Cursor* cursor, int packing) except -1:
    if packing not in (AS_I8, AS_I16, AS_I32, AS_I64, AS_U8, AS_U16, AS_F32, AS_F64):
        damaged(cursor, "a list has an unknown packing")
    return packing & 15
