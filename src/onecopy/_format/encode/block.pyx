"""A run of encoded items, and the encoders of strings and packed numbers, which follow the writer's rules."""

cimport cython
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp

from onecopy._format.encode.buffer cimport append, release
from onecopy._format.encode.constant_pool cimport constant_for
from onecopy._format.encode.utf8 cimport count_chars, find_high, take_char
from onecopy._format.wire.key_hash cimport bytes_hash, fold
from onecopy._format.wire.packed_numbers cimport Floats, add_float, decimal_digits, packing_of_floats, packing_of_ints
from onecopy._format.wire.scalars cimport SHORT_TEXT, copy_ascii
from onecopy._format.wire.tags cimport (
    AGAIN, AS_DECIMAL, AS_F32, CONSTANT, LATIN1, POSITION, SHORT_ASCII, UCS2, UTF8, WIDTH_MASK, load_word,
)
from onecopy._format.write.state.constant_table cimport (
    LONGEST_TEXT, RECENT, REPEATS_FOR_CONSTANT, SHAPE_SLOTS, WORTH_A_LINK,
)

cdef enum:
    KEPT = 4 << 20  # the most bytes that a cleared buffer keeps


class NotUtf8(Exception):
    """Some text is not valid UTF-8. The reader that gave it has to find the place."""


@cython.final
cdef class Block:
    """It is for one thread at a time. Its caches outlast `clear`, so it is worth using again."""

    def __cinit__(self, ConstantPool pool not None):
        self.pool, self.encoder.pool = pool, &pool.pool
        self.encoder.texts = <Recent*>calloc(RECENT, sizeof(Recent))
        self.encoder.shapes = <Recent*>calloc(SHAPE_SLOTS, sizeof(Recent))
        if self.encoder.texts == NULL or self.encoder.shapes == NULL:
            raise MemoryError()

    def __dealloc__(self):
        release(&self.encoder.out)
        release(&self.encoder.starts)
        release(&self.encoder.links)
        release(&self.encoder.scratch)
        free(self.encoder.texts)
        free(self.encoder.shapes)

    cpdef clear(self):
        self.encoder.earlier += self.encoder.out.size
        self.encoder.allows_surrogates = self.encoder.is_flat = False
        empty(&self.encoder.out)
        empty(&self.encoder.starts)
        empty(&self.encoder.links)
        empty(&self.encoder.scratch)

    def content(self):
        return self.encoder.out.data[: self.encoder.out.size] if self.encoder.out.size else b""


cdef void empty(Buffer* buffer) noexcept:
    buffer.size = 0
    if buffer.capacity > KEPT:
        release(buffer)


cdef int not_utf8() except -1 nogil:
    with gil:
        raise NotUtf8


cdef int check_text(const uint8_t* text, int64_t size, bint allows_surrogates) except -1 nogil:
    cdef uint32_t bits
    return not_utf8() if count_chars(text, text + size, allows_surrogates, &bits) < 0 else 0


def check_utf8(bytes data not None, Py_ssize_t start, Py_ssize_t stop):
    cdef const uint8_t* text = data
    with nogil:
        check_text(text + start, stop - start, False)


cdef inline int put_in_place(Encoder* encoder, const uint8_t* text, int64_t size) except -1 nogil:
    cdef uint8_t* at
    if size < 0x80:
        at = room(&encoder.out, 1 + size)
        if copy_ascii(at + 1, text, size):
            at[0] = SHORT_ASCII + size
            encoder.out.size += 1 + size
            return 0
    return put_other_text(encoder, text, size)


cdef bint put_short_text(Encoder* encoder, const uint8_t* text, int64_t size) except -1 nogil:
    """Write up to SHORT_TEXT bytes in one pass. False unless they are characters of 16 bits."""
    cdef const uint8_t* end = text + size
    cdef uint8_t* at = room(&encoder.out, 2 + 2 * size)
    cdef uint32_t point = 0, bits = 0
    cdef int64_t i, count = 0
    cdef int step
    while text < end:
        step = take_char(text, end, &point)
        if step == 0 or step == 4 or point >> 11 == 0xD800 >> 11:
            return False
        memcpy(at + 2 + 2 * count, &point, 2)
        text, count, bits = text + step, count + 1, bits | point
    if bits <= 0xFF:
        for i in range(count):
            at[2 + i] = at[2 + 2 * i]
    at[0], at[1] = LATIN1 if bits <= 0xFF else UCS2, count
    encoder.out.size += 2 + (count if bits <= 0xFF else 2 * count)
    return True


cdef int put_other_text(Encoder* encoder, const uint8_t* text, int64_t size) except -1 nogil:
    cdef const uint8_t* end = text + size
    cdef const uint8_t* high = find_high(text, end)
    if high == end:
        put_head(encoder, LATIN1, size)
        return append(&encoder.out, text, size)
    if size <= SHORT_TEXT and put_short_text(encoder, text, size):
        return 0
    cdef uint32_t point = 0, bits = 0
    cdef int64_t count = count_chars(high, end, encoder.allows_surrogates, &bits)
    if count < 0:
        not_utf8()
    count += high - text
    if bits > 0xFFFF or (bits > 0xFF and count > SHORT_TEXT and 2 * size < 3 * count):
        put_head(encoder, UTF8, size)
        return append(&encoder.out, text, size)
    cdef int width = 1 if bits <= 0xFF else 2
    put_head(encoder, LATIN1 if width == 1 else UCS2, count)
    cdef uint8_t* at = room(&encoder.out, width * count)
    while text < end:
        if width == 1 and text[0] < 0x80:
            high = find_high(text, end)
            memcpy(at, text, high - text)
            at, text = at + (high - text), high
        else:
            text += take_char(text, end, &point)
            memcpy(at, &point, 2)
            at += width
    encoder.out.size += width * count
    return 0


cdef int put_key(Encoder* encoder, const uint8_t* text, int64_t size) except -1 nogil:
    """Write UTF-8 text in place. Equal strings get equal bytes."""
    return put_in_place(encoder, text, size)


cdef inline uint64_t mixed(uint64_t a, uint64_t b) noexcept nogil:
    return fold(a ^ 0xD6E8FEB86659FD93ULL, b ^ 0x9E3779B97F4A7C15ULL)


cdef inline uint64_t quick_hash(const uint8_t* text, int64_t size) noexcept nogil:
    """A hash of at least two bytes, for a cache. Of a long text it takes the ends and the middle."""
    cdef uint32_t head = 0, tail = 0
    if size > 16:
        return mixed(
            mixed(load_word(text), load_word(text + 8)) + size,
            mixed(load_word(text + size - 16), load_word(text + size - 8)) + load_word(text + size // 2 - 4),
        )
    if size >= 8:
        return mixed(mixed(load_word(text), load_word(text + size - 8)), size)
    if size >= 4:
        memcpy(&head, text, 4)
        memcpy(&tail, text + size - 4, 4)
    else:
        head = text[0] << 16 | text[1] << 8 | text[size - 1]
    return mixed(<uint64_t>head << 32 | tail, size)


cdef inline bint is_constant(const Constant* constant, const uint8_t* encoded, int64_t size) noexcept nogil:
    return constant.size == size and memcmp(constant.encoded, encoded, size) == 0


cdef int put_text(Encoder* encoder, const uint8_t* text, int64_t length) except -1 nogil:
    """Write UTF-8 text, or a constant or a link if an equal one was written recently."""
    if length < 2:
        return put_in_place(encoder, text, length)
    cdef uint64_t digest = quick_hash(text, length)
    cdef Recent* recent = encoder.texts + (digest >> 32) % RECENT
    if recent.hash != <uint32_t>digest:
        if recent.constant == NULL:
            recent.hash, recent.repeats, recent.position = <uint32_t>digest, 0, encoder.earlier + encoder.out.size
        return put_in_place(encoder, text, length)
    cdef const Constant* constant = recent.constant
    if constant != NULL and constant.encoded[0] == SHORT_ASCII + length:
        if memcmp(constant.encoded + 1, text, length) == 0:
            return put_head(encoder, CONSTANT, constant.number)
    return put_repeated(encoder, text, length, recent)


cdef int put_repeated(Encoder* encoder, const uint8_t* text, int64_t length, Recent* recent) except -1 nogil:
    """Write a text whose hash the cache has, and take it back if there is a shorter way."""
    cdef int64_t first = recent.position - encoder.earlier, start = encoder.out.size
    put_in_place(encoder, text, length)
    cdef const uint8_t* encoded = encoder.out.data + start
    cdef int64_t size = encoder.out.size - start
    cdef bint is_equal = 0 <= first <= start - size and memcmp(encoder.out.data + first, encoded, size) == 0
    recent.repeats += is_equal
    if recent.constant == NULL and is_equal and recent.repeats == REPEATS_FOR_CONSTANT and size <= 2 * LONGEST_TEXT:
        recent.constant = constant_for(encoder.pool, encoded, size, &encoder.pool.texts_left, 1)
    if recent.constant != NULL and is_constant(recent.constant, encoded, size):
        encoder.out.size = start
        put_head(encoder, CONSTANT, recent.constant.number)
    elif not is_equal:
        recent.position = encoder.earlier + start
    elif size > WORTH_A_LINK and not encoder.is_flat:
        encoder.out.size = start
        append_number(&encoder.links, start + 1)
        put_word(encoder, AGAIN, &first, POSITION)
    return 0


cdef Recent* recent_shape(Encoder* encoder, int64_t start) noexcept nogil:
    """Count a sight of the SHAPE that lies from `start` to the end, and give its slot. NULL if it has none."""
    cdef const uint8_t* encoded = encoder.out.data + start
    cdef int64_t size = encoder.out.size - start
    cdef uint64_t digest = bytes_hash(encoded, size)
    cdef Recent* recent
    cdef int attempt
    for attempt in range(4):  # so that two common shapes hardly ever keep each other out
        recent = encoder.shapes + ((digest >> 32) + attempt) % SHAPE_SLOTS
        if recent.constant == NULL:
            recent.repeats = recent.repeats + 1 if recent.hash == <uint32_t>digest else 0
            recent.hash = <uint32_t>digest
            return recent
        if recent.hash == <uint32_t>digest and is_constant(recent.constant, encoded, size):
            return recent
    return NULL


cdef int packing_of(const uint8_t* numbers, int stride, int64_t count, bint are_floats) noexcept nogil:
    """The narrowest packing for 64-bit numbers that lie `stride` bytes apart."""
    cdef Floats floats = Floats(0, 0, 0, False)
    cdef double value
    cdef int64_t i, whole, low = 0, high = 0
    if are_floats:
        for i in range(count):
            memcpy(&value, numbers + i * stride, 8)
            add_float(&floats, value)
        return packing_of_floats(&floats)
    for i in range(count):
        whole = <int64_t>load_word(numbers + i * stride)
        low, high = min(low, whole), max(high, whole)
    return packing_of_ints(low, high)


cdef int put_packed(Encoder* encoder, const uint8_t* numbers, int stride, int64_t count, int packing) except -1 nogil:
    cdef int width = packing & WIDTH_MASK
    cdef uint8_t* at = room(&encoder.out, width * count)
    cdef int64_t i, whole
    cdef double wide
    cdef float narrow
    for i in range(count):
        memcpy(&wide, numbers + i * stride, 8)
        if packing >= AS_DECIMAL:
            whole = decimal_digits(wide, (packing - AS_DECIMAL) >> 4)
            memcpy(at + i * width, &whole, 8)
        elif packing == AS_F32:
            narrow = <float>wide
            memcpy(at + i * width, &narrow, 4)
        else:
            memcpy(at + i * width, numbers + i * stride, 8)
    encoder.out.size += width * count
    return 0
