cimport cython
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from onecopy._format.encode.buffer cimport Buffer, append_number, room
from onecopy._format.encode.constant_pool cimport Constant, ConstantPool, Pool
from onecopy._format.wire.tags cimport FLOAT, INT8

# A slot in a cache of the strings or shapes that were encoded recently.
cdef struct Recent:
    uint32_t hash
    uint32_t repeats
    int64_t position  # of a string, counted through all the runs that the encoder has had
    const Constant* constant  # once it has been repeated enough

cdef struct Encoder:
    Buffer out
    Buffer starts  # the offset of each item, as 64-bit numbers
    Buffer links  # the offset of each position, which is counted from the block's start
    Buffer scratch
    Pool* pool
    Recent* texts
    Recent* shapes
    int64_t earlier  # the size of its earlier runs
    bint allows_surrogates
    bint is_flat  # it makes no links, so that each item can be moved alone


@cython.final
cdef class Block:
    cdef Encoder encoder
    cdef ConstantPool pool

    cpdef clear(self)


cdef int put_text(Encoder* encoder, const uint8_t* text, int64_t size) except -1 nogil
cdef int put_key(Encoder* encoder, const uint8_t* text, int64_t size) except -1 nogil
cdef int check_text(const uint8_t* text, int64_t size, bint allows_surrogates) except -1 nogil
cdef Recent* recent_shape(Encoder* encoder, int64_t start) noexcept nogil
cdef int packing_of(const uint8_t* numbers, int stride, int64_t count, bint are_floats) noexcept nogil
cdef int put_packed(Encoder* encoder, const uint8_t* numbers, int stride, int64_t count, int packing) except -1 nogil


cdef inline int start_item(Encoder* encoder) except -1 nogil:
    return append_number(&encoder.starts, encoder.out.size)


cdef inline int put_byte(Encoder* encoder, uint8_t byte) except -1 nogil:
    room(&encoder.out, 1)[0] = byte
    encoder.out.size += 1
    return 0


cdef inline int put_head(Encoder* encoder, uint8_t tag, uint64_t count) except -1 nogil:
    """Write a tag and a count."""
    cdef uint8_t* at = room(&encoder.out, 11)
    cdef int size = 1
    at[0] = tag
    while count >= 0x80:
        at[size] = <uint8_t>(count | 0x80)
        size, count = size + 1, count >> 7
    at[size] = <uint8_t>count
    encoder.out.size += size + 1
    return 0


cdef inline int put_word(Encoder* encoder, uint8_t tag, const void* word, int width) except -1 nogil:
    """Write a tag and the low `width` bytes of the 8 at `word`."""
    cdef uint8_t* at = room(&encoder.out, 9)
    at[0] = tag
    memcpy(at + 1, word, 8)
    encoder.out.size += 1 + width
    return 0


cdef inline int put_int(Encoder* encoder, int64_t value) except -1 nogil:
    cdef int step = (value != <int8_t>value) + (value != <int16_t>value) + (value != <int32_t>value)
    return put_word(encoder, INT8 + step, &value, 1 << step)


cdef inline int put_float(Encoder* encoder, double value) except -1 nogil:
    return put_word(encoder, FLOAT, &value, 8)
