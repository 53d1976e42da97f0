# Searches and checks UTF-8 text. No function reads outside the range that it is given.

from libc.stdint cimport int64_t, uint8_t, uint32_t

cdef extern from *:
    """
    #include <stdint.h>
    #include <string.h>
    typedef uint8_t onecopy_bytes __attribute__((vector_size(16)));
    typedef int8_t onecopy_signed __attribute__((vector_size(16)));
    /* Returns the first place before `end` whose `byte` passes `test`, or `end`. It tries 16 bytes at a time. */
    #define ONECOPY_SEARCH(type, test) \\
        for (; end - at >= 16; at += 16) { \\
            type##_lanes byte; \\
            uint64_t found[2]; \\
            memcpy(&byte, at, 16); \\
            onecopy_signed passed = test; \\
            memcpy(found, &passed, 16); \\
            if (found[0] | found[1]) \\
                return at + (found[0] ? __builtin_ctzll(found[0]) >> 3 : 8 + (__builtin_ctzll(found[1]) >> 3)); \\
        } \\
        for (; at < end; at++) { type byte = *at; if (test) return at; } \\
        return end;
    #define uint8_t_lanes onecopy_bytes
    #define int8_t_lanes onecopy_signed
    static inline const uint8_t* onecopy_find_high(const uint8_t* at, const uint8_t* end) {
        ONECOPY_SEARCH(int8_t, byte < 0)
    }
    static inline const uint8_t* onecopy_find_escape(const uint8_t* at, const uint8_t* end) {
        ONECOPY_SEARCH(uint8_t, (byte == '"') | (byte == 92) | (byte < 32))
    }
    static inline const uint8_t* onecopy_find_byte(const uint8_t* at, const uint8_t* end, uint8_t wanted) {
        ONECOPY_SEARCH(uint8_t, byte == wanted)
    }
    static inline const uint8_t* onecopy_find_break(const uint8_t* at, const uint8_t* end, uint8_t other) {
        ONECOPY_SEARCH(uint8_t, (byte == 10) | (byte == 13) | (byte == other))
    }
    """
    # The first byte that is not ASCII; that cannot stand in a JSON string; that is `wanted`; that is CR, LF or `other`.
    const uint8_t* find_high "onecopy_find_high"(const uint8_t* at, const uint8_t* end) noexcept nogil
    const uint8_t* find_escape "onecopy_find_escape"(const uint8_t* at, const uint8_t* end) noexcept nogil
    const uint8_t* find_byte "onecopy_find_byte"(const uint8_t* at, const uint8_t* end, uint8_t wanted) noexcept nogil
    const uint8_t* find_break "onecopy_find_break"(const uint8_t* at, const uint8_t* end, uint8_t other) noexcept nogil

cdef enum:
    TAB = 9
    LF = 10
    CR = 13
    SPACE = 32


cdef inline bint is_continuation(uint8_t byte) noexcept nogil:
    return byte & 0xC0 == 0x80


cdef inline bint is_digit(uint8_t byte) noexcept nogil:
    return <uint8_t>(byte - 48) < 10


cdef inline int take_char(const uint8_t* at, const uint8_t* end, uint32_t* point) noexcept nogil:
    """Decode one character, which may be a surrogate. Returns its size, or 0 if it is not valid."""
    cdef uint32_t first = at[0]
    if first < 0x80:
        point[0] = first
        return 1
    if first < 0xC2 or end - at < 2 or not is_continuation(at[1]):
        return 0
    point[0] = (first & 0x1F) << 6 | (at[1] & 0x3F)
    if first < 0xE0:
        return 2
    if end - at < 3 or not is_continuation(at[2]):
        return 0
    point[0] = point[0] << 6 | (at[2] & 0x3F)
    if first < 0xF0:
        return 3 if point[0] >= 0x800 else 0
    if end - at < 4 or not is_continuation(at[3]):
        return 0
    point[0] = (point[0] & 0xFFFF) << 6 | (at[3] & 0x3F)
    return 4 if first < 0xF8 and 0x10000 <= point[0] <= 0x10FFFF else 0


cdef inline int64_t count_chars(
    const uint8_t* at, const uint8_t* end, bint allows_surrogates, uint32_t* bits
) noexcept nogil:
    """The number of characters, or -1 if the text is not valid. `bits` gets those of all that are not ASCII."""
    cdef int64_t count = end - at
    cdef uint32_t point = 0, seen = 0
    cdef int size
    while at < end:
        if at[0] < 0x80:
            at = find_high(at + 1, end)
            continue
        size = take_char(at, end, &point)
        if size == 0 or (point >> 11 == 0xD800 >> 11 and not allows_surrogates):
            return -1
        at, count, seen = at + size, count - size + 1, seen | point
    bits[0] = seen
    return count


cdef inline int space_at(const uint8_t* at, const uint8_t* end) noexcept nogil:
    """The size of the character, if `str.strip` removes it, and else 0."""
    cdef uint32_t point = at[0]
    if point < 0x80:
        return point <= SPACE and (point >= 0x1C or TAB <= point <= CR)
    cdef int size = take_char(at, end, &point)
    if 0x2000 <= point <= 0x200A or point in (0x85, 0xA0, 0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000):
        return size
    return 0


cdef inline const uint8_t* skip_spaces(const uint8_t* at, const uint8_t* end) noexcept nogil:
    cdef int size
    while at < end:
        size = space_at(at, end)
        if size == 0:
            break
        at += size
    return at


cdef inline const uint8_t* trim_spaces(const uint8_t* at, const uint8_t* end) noexcept nogil:
    """The end of the text without its last spaces."""
    cdef const uint8_t* last
    while end > at:
        last = end - 1
        while last > at and is_continuation(last[0]):
            last -= 1
        if space_at(last, end) != end - last:
            break
        end = last
    return end


cdef inline bint starts_with_bom(const uint8_t* at, const uint8_t* end) noexcept nogil:
    return end - at >= 3 and at[0] == 0xEF and at[1] == 0xBB and at[2] == 0xBF


cdef inline const uint8_t* after_line_end(const uint8_t* at, const uint8_t* end) noexcept nogil:
    """`at` is `end`, or has LF, CRLF or CR."""
    return end if at == end else at + 2 if at[0] == CR and end - at > 1 and at[1] == LF else at + 1
