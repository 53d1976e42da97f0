from libc.stdint cimport int64_t, uint8_t, uint64_t

from onecopy._format.encode.block cimport Encoder

cdef enum:
    WORD_DIGITS = 19  # so many decimal digits always fit 64 bits

cdef extern from *:
    """
    static const double onecopy_exact_tens[23] = {
        1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19,
        1e20, 1e21, 1e22,
    };
    """
    const double* EXACT_TENS "onecopy_exact_tens"

# An unsigned number in a text: the integer that its digits make, times ten to a power.
cdef struct Digits:
    const uint8_t* start  # what lies between here and `end` and is no digit does not count
    const uint8_t* end
    int64_t count
    uint64_t value  # if `count` is at most WORD_DIGITS
    int64_t power

cdef double rounded(const Digits* digits) noexcept nogil
cdef int put_big_int(Encoder* encoder, const uint8_t* start, const uint8_t* end, bint is_negative) except -1 nogil


cdef inline double to_double(const Digits* digits) noexcept nogil:
    """The nearest double, as `float` gives. One operation on two exact doubles rounds rightly."""
    if digits.count <= 15 and -22 <= digits.power <= 0:
        return <double><int64_t>digits.value / EXACT_TENS[-digits.power]
    return rounded(digits)


cdef inline bint fits_int64(const Digits* digits, bint is_negative) noexcept nogil:
    return digits.count <= WORD_DIGITS and digits.value <= 0x7FFFFFFFFFFFFFFFULL + is_negative


cdef inline int64_t to_int64(const Digits* digits, bint is_negative) noexcept nogil:
    return <int64_t>(0 - digits.value if is_negative else digits.value)
