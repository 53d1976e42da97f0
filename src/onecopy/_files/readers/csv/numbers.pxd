from libc.stdint cimport uint8_t

from onecopy._format.encode.digits cimport Digits

# What a cell shows about its column's type. "Point" and "comma" are the two decimal marks.
cpdef enum:
    FILLED = 1
    NUMBER = 1 << 1  # with one of the marks
    BOOL = 1 << 2
    WORD = 1 << 3  # neither of those, and not a missing value
    CODE = 1 << 4  # a word of digits, such as 007, or a list of labels
    LONG = 1 << 5  # an integer that a float would round
    # For each of the next pairs, the comma's flag is twice the point's.
    NOT_POINT = 1 << 6
    NOT_COMMA = 1 << 7
    POINT_FLOAT = 1 << 8  # it is a float, if read with that mark
    COMMA_FLOAT = 1 << 9
    HAS_POINT = 1 << 10
    HAS_COMMA = 1 << 11
    SURE_COMMA = 1 << 12  # such as -1,5 or 1,05, which are no lists of labels
    SURE_FLOAT = 1 << 13  # a float that is no identifier
    BARE_EXPONENT = 1 << 14  # such as 1e5, which may be one
    ODD_EXPONENT = 1 << 15  # such as 12e10 or 1e05, which no program writes for a number

cdef struct Number:
    Digits digits
    bint is_negative, is_float
    double special  # NaN or infinity, and else zero
    int flags

cdef bint take_number(
    const uint8_t* at, const uint8_t* end, uint8_t mark, bint is_lenient, Number* number
) noexcept nogil
cdef int take_bool(const uint8_t* at, const uint8_t* end) noexcept nogil
cdef bint is_missing(const uint8_t* at, const uint8_t* end) noexcept nogil
cdef int flags_of(const uint8_t* at, const uint8_t* end, uint8_t mark, int known, Number* number) noexcept nogil
