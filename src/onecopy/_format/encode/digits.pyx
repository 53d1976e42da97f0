"""Turns decimal digits into exactly the floats and ints that Python makes of them."""

from libc.stdint cimport uint32_t
from libc.stdio cimport snprintf
from libc.stdlib cimport strtod
from libc.string cimport memcpy

from onecopy._format.encode.block cimport put_head
from onecopy._format.encode.buffer cimport append, room
from onecopy._format.encode.utf8 cimport is_digit
from onecopy._format.wire.tags cimport BIG_INT

cdef extern from * nogil:
    ctypedef unsigned long long uint128 "unsigned __int128"
    int leading_zeros "__builtin_clzll"(uint64_t)

cdef enum:
    MOST_FIVES = 27  # in a power of five that fits 63 bits
    DECISIVE = 800  # digits; a number halfway between two doubles has at most 768

cdef uint64_t fives[MOST_FIVES + 1]
cdef int exponent
for exponent in range(MOST_FIVES + 1):
    fives[exponent] = 5 * fives[exponent - 1] if exponent else 1


cdef inline double power_of_two(int exponent) noexcept nogil:
    cdef uint64_t bits = <uint64_t>(1023 + exponent) << 52
    cdef double value
    memcpy(&value, &bits, 8)
    return value


cdef double scaled(uint64_t value, int power) noexcept nogil:
    """`value` times ten to a power of at most MOST_FIVES either way, by integer arithmetic and one rounding."""
    if power >= 0:
        return <double>(<uint128>value * fives[power]) * power_of_two(power)
    # The quotient has 62 or 63 bits. Setting the last for a remainder breaks a seeming tie the right way.
    cdef uint64_t divisor = fives[-power]
    cdef int shift = 62 + leading_zeros(value) - leading_zeros(divisor)
    cdef uint128 dividend = <uint128>value << shift
    cdef uint64_t quotient = <uint64_t>(dividend // divisor)
    quotient |= <uint128>quotient * divisor != dividend
    return <double><int64_t>quotient * power_of_two(power - shift)


cdef double rounded(const Digits* digits) noexcept nogil:
    if digits.count <= WORD_DIGITS and digits.value and -MOST_FIVES <= digits.power <= MOST_FIVES:
        return scaled(digits.value, digits.power)
    return rounded_slowly(digits)


cdef double rounded_slowly(const Digits* digits) noexcept nogil:
    cdef char text[DECISIVE + 32]
    cdef const uint8_t* at = digits.start
    cdef int64_t count = 0, power = digits.power
    cdef uint64_t value = 0
    while at < digits.end:
        if is_digit(at[0]) and (count or at[0] != c"0"):
            if count < DECISIVE:
                text[count], value = at[0], value * 10 + (at[0] - c"0")
                count += 1
            else:
                power += 1
                if at[0] != c"0":
                    text[DECISIVE - 1] = c"1"  # only whether the rest is zero matters
        at += 1
    if count == 0:
        return 0
    if count <= WORD_DIGITS and -MOST_FIVES <= power <= MOST_FIVES:
        return scaled(value, power)
    snprintf(text + count, 32, "e%lld", <long long>power)  # with no decimal mark, the locale has no say
    return strtod(text, NULL)


cdef int put_big_int(Encoder* encoder, const uint8_t* start, const uint8_t* end, bint is_negative) except -1 nogil:
    """Write the integer that the digits in this range make."""
    encoder.scratch.size = 0
    cdef uint32_t* limbs = <uint32_t*>room(&encoder.scratch, (end - start) // 2 + 16)
    cdef int64_t i, count = 0
    cdef uint64_t carry, factor
    while start < end:
        carry, factor = 0, 1
        while start < end and factor < 1000000000:
            if is_digit(start[0]):
                carry, factor = carry * 10 + (start[0] - c"0"), factor * 10
            start += 1
        for i in range(count):
            carry += limbs[i] * factor
            limbs[i], carry = <uint32_t>carry, carry >> 32
        if carry:
            limbs[count], count = <uint32_t>carry, count + 1
    limbs[count], carry = 0, 1  # for the sign
    for i in range(count + 1 if is_negative else 0):
        carry += <uint32_t>~limbs[i]
        limbs[i], carry = <uint32_t>carry, carry >> 32
    put_head(encoder, BIG_INT, 4 * count + 1)
    return append(&encoder.out, limbs, 4 * count + 1)
