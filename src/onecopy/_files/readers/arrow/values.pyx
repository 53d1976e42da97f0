"""Encodes the values of a valid Arrow array, by a tree of nodes that follows its type."""

cimport cython
from libc.math cimport INFINITY, NAN
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from onecopy._files.readers.arrow.c_data cimport ArrowArray, array_in
from onecopy._files.readers.arrow.payloads cimport put_date, put_datetime, put_decimal, put_duration, put_time
from onecopy._format.encode.block cimport (
    Block, Encoder, packing_of, put_byte, put_float, put_head, put_int, put_packed, put_text, start_item,
)
from onecopy._format.encode.buffer cimport append, room
from onecopy._format.wire.tags cimport BIG_INT, BYTES, FALSE, LIST, NONE, PACKED_LIST

cpdef enum Kind:
    NOTHING
    BOOL
    SIGNED
    UNSIGNED
    FLOAT
    TEXT  # these four have offsets of `width` bytes; or views if that is 16; or a fixed `size` if it is 0
    BINARY
    ENCODED  # the bytes are a value of the store already
    SEQUENCE
    STRUCT
    DICTIONARY  # its first child says what the indices are, and its second what the values are
    DATE  # these four count `size` ticks in a day
    DATETIME
    TIME
    DURATION
    DECIMAL  # `size` is the scale

cdef enum:
    VIEW = 16  # bytes
    LONGEST_INLINE = 12
    FULL_BLOCK = 4 << 20

cdef struct Node:
    Kind kind
    int width  # of a number or an offset
    int64_t size, shift  # the latter is added to a time, for its zone
    const uint8_t* prefix
    const uint8_t* suffix
    int64_t prefix_size, suffix_size
    Node* children
    int64_t child_count


@cython.final
cdef class Encoding:
    """How the values of one Arrow type are written. `prefix` and `suffix` go around each that is not null."""

    cdef Node node
    cdef tuple owned

    def __cinit__(
        self, Kind kind, int width=0, int64_t size=0, int64_t shift=0, children=(), bytes prefix=b"", bytes suffix=b""
    ):
        cdef Py_ssize_t i
        self.owned = prefix, suffix, tuple(children)
        self.node.kind, self.node.width, self.node.size, self.node.shift = kind, width, size, shift
        self.node.prefix, self.node.prefix_size = prefix, len(prefix)
        self.node.suffix, self.node.suffix_size = suffix, len(suffix)
        self.node.children, self.node.child_count = <Node*>calloc(len(children) + 1, sizeof(Node)), len(children)
        if self.node.children == NULL:
            raise MemoryError()
        for i in range(len(children)):
            self.node.children[i] = (<Encoding?>children[i]).node

    def __dealloc__(self):
        free(self.node.children)

    def put_items(self, array, int64_t start, Block block not None):
        """Encode values from `start` on, until the block is full. Returns the number of the next."""
        capsules = array.__arrow_c_array__()
        cdef const ArrowArray* values = array_in(capsules)
        cdef Encoder* encoder = &block.encoder
        with nogil:
            while start < values.length and encoder.out.size < FULL_BLOCK:
                start_item(encoder)
                put_value(encoder, &self.node, values, start)
                start += 1
        return start


cdef inline bint bit_at(const void* bits, int64_t i) noexcept nogil:
    return (<const uint8_t*>bits)[i >> 3] >> (i & 7) & 1


cdef inline bint has_nulls(const ArrowArray* array) noexcept nogil:
    return array.null_count != 0 and array.buffers[0] != NULL


cdef inline int64_t int_at(const void* buffer, int width, bint is_signed, int64_t i) noexcept nogil:
    """A buffer from a file need not be aligned."""
    cdef const uint8_t* at = <const uint8_t*>buffer + width * i
    cdef int64_t wide
    cdef int32_t word
    cdef int16_t half
    if width == 8:
        memcpy(&wide, at, 8)
        return wide
    if width == 4:
        memcpy(&word, at, 4)
        return <int64_t>word if is_signed else <int64_t><uint32_t>word
    if width == 2:
        memcpy(&half, at, 2)
        return <int64_t>half if is_signed else <int64_t><uint16_t>half
    return <int64_t><int8_t>at[0] if is_signed else <int64_t>at[0]


cdef inline double float_at(const void* buffer, int width, int64_t i) noexcept nogil:
    cdef int64_t bits = int_at(buffer, width, False, i)
    cdef double wide
    cdef float narrow
    if width == 8:
        memcpy(&wide, &bits, 8)
        return wide
    if width == 4:
        memcpy(&narrow, &bits, 4)
        return narrow
    cdef int exponent = bits >> 10 & 31, fraction = bits & 1023
    if exponent == 31:
        wide = NAN if fraction else INFINITY
    else:
        wide = (fraction + (1024 if exponent else 0)) * <double>(<int64_t>1 << max(exponent, 1)) / (1 << 25)
    return -wide if bits >> 15 else wide


cdef inline int put_value(Encoder* encoder, const Node* node, const ArrowArray* array, int64_t i) except -1 nogil:
    i += array.offset
    if node.kind == NOTHING or (has_nulls(array) and not bit_at(array.buffers[0], i)):
        return put_byte(encoder, NONE)
    if node.prefix_size:
        append(&encoder.out, node.prefix, node.prefix_size)
    if node.kind == SIGNED:
        put_int(encoder, int_at(array.buffers[1], node.width, True, i))
    elif node.kind == FLOAT:
        put_float(encoder, float_at(array.buffers[1], node.width, i))
    elif TEXT <= node.kind <= ENCODED:
        put_bytes(encoder, node, array, i)
    else:
        put_other(encoder, node, array, i)
    if node.suffix_size:
        append(&encoder.out, node.suffix, node.suffix_size)
    return 0


cdef inline int put_bytes(Encoder* encoder, const Node* node, const ArrowArray* array, int64_t i) except -1 nogil:
    cdef const uint8_t* at = <const uint8_t*>array.buffers[1]
    cdef int64_t start, size = node.size
    if node.width == VIEW:
        at, size = at + VIEW * i, int_at(at + VIEW * i, 4, True, 0)
        if size > LONGEST_INLINE:
            at = <const uint8_t*>array.buffers[2 + int_at(at, 4, True, 2)] + int_at(at, 4, True, 3)
        else:
            at += 4
    elif node.width:
        start = int_at(at, node.width, True, i)
        at, size = <const uint8_t*>array.buffers[2] + start, int_at(at, node.width, True, i + 1) - start
    else:
        at += size * i
    if node.kind == TEXT:
        return put_text(encoder, at, size)
    if node.kind == BINARY:
        put_head(encoder, BYTES, size)
    return append(&encoder.out, at, size) if size else 0


cdef int put_other(Encoder* encoder, const Node* node, const ArrowArray* array, int64_t i) except -1 nogil:
    cdef int64_t number, count
    if node.kind == STRUCT:
        for number in range(node.child_count):
            put_value(encoder, node.children + number, array.children[number], i)
        return 0
    if node.kind == SEQUENCE:
        if node.width == 0:
            return put_list(encoder, node.children, array.children[0], node.size * i, node.size)
        number = int_at(array.buffers[1], node.width, True, i)
        count = int_at(array.buffers[1], node.width, True, i + 1) - number
        return put_list(encoder, node.children, array.children[0], number, count)
    if node.kind == BOOL:
        return put_byte(encoder, FALSE + bit_at(array.buffers[1], i))
    if node.kind == DICTIONARY:
        number = int_at(array.buffers[1], node.children.width, node.children.kind == SIGNED, i)
        return put_value(encoder, node.children + 1, array.dictionary, number)
    if node.kind == DECIMAL:
        return put_decimal(encoder, <const uint8_t*>array.buffers[1] + node.width * i, node.width, node.size)
    number = int_at(array.buffers[1], node.width, node.kind != UNSIGNED, i)
    if node.kind == UNSIGNED and number < 0:
        put_head(encoder, BIG_INT, 9)
        append(&encoder.out, &number, 8)
        return put_byte(encoder, 0)
    if node.kind == UNSIGNED:
        return put_int(encoder, number)
    if node.kind == DATE:
        return put_date(encoder, number, node.size)
    if node.kind == DATETIME:
        return put_datetime(encoder, number, node.size, node.shift)
    return put_time(encoder, number, node.size) if node.kind == TIME else put_duration(encoder, number, node.size)


cdef int put_list(
    Encoder* encoder, const Node* item, const ArrowArray* items, int64_t start, int64_t count
) except -1 nogil:
    cdef const uint8_t* numbers = wide_numbers(encoder, item, items, items.offset + start, count)
    cdef int64_t i
    cdef int packing
    put_head(encoder, LIST if numbers == NULL else PACKED_LIST, count)
    if numbers != NULL:
        packing = packing_of(numbers, 8, count, item.kind == FLOAT)
        put_byte(encoder, packing)
        return put_packed(encoder, numbers, 8, count, packing)
    room(&encoder.out, count)  # fails at once for a count that no memory holds
    for i in range(start, start + count):
        put_value(encoder, item, items, i)
    return 0


cdef const uint8_t* wide_numbers(
    Encoder* encoder, const Node* item, const ArrowArray* items, int64_t start, int64_t count
) except? NULL nogil:
    """The items as 64-bit floats or ints, or NULL unless all are such numbers."""
    cdef int64_t i
    if count == 0 or not SIGNED <= item.kind <= FLOAT or item.prefix_size:
        return NULL
    for i in range(start, start + count if has_nulls(items) else start):
        if not bit_at(items.buffers[0], i):
            return NULL
    if item.width == 8 and item.kind != UNSIGNED:
        return <const uint8_t*>items.buffers[1] + 8 * start
    encoder.scratch.size = 0
    cdef uint8_t* wide = room(&encoder.scratch, 8 * count)
    for i in range(count):
        if item.kind == FLOAT:
            (<double*>wide)[i] = float_at(items.buffers[1], item.width, start + i)
        else:
            (<int64_t*>wide)[i] = int_at(items.buffers[1], item.width, item.kind == SIGNED, start + i)
            if item.kind == UNSIGNED and (<int64_t*>wide)[i] < 0:
                return NULL
    return wide
