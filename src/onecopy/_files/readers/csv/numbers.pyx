"""What a cell can be read as. It is a number only if nothing is lost by that: `007` and `+4930123` are words."""

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcmp, strlen

from onecopy._format.encode.utf8 cimport is_digit, skip_spaces, take_char, trim_spaces

cdef enum:
    MOST_DIGITS = 4001  # before the decimal mark; Python prints no int of over 4,300
    LARGEST_EXPONENT = 308  # 12E345 is an identifier
    MINUS = 0x2212

cdef const char* MISSING[8]
MISSING[:] = [b"?", b"NA", b"N/A", b"n/a", b"#N/A", b"null", b"NULL", b"None"]
cdef const char* BOOLS[6]
BOOLS[:] = [b"false", b"true", b"False", b"True", b"FALSE", b"TRUE"]


cdef inline int find_word(const uint8_t* at, const uint8_t* end, const char** words, int count) noexcept nogil:
    cdef int i
    for i in range(count if end - at <= 5 else 0):
        if words[i][0] == at[0] and <int64_t>strlen(words[i]) == end - at and memcmp(at, words[i], end - at) == 0:
            return i
    return -1


cdef bint is_missing(const uint8_t* at, const uint8_t* end) noexcept nogil:
    return at == end or find_word(at, end, MISSING, 8) >= 0


cdef int take_bool(const uint8_t* at, const uint8_t* end) noexcept nogil:
    """0 or 1 for a cell that is not empty, or -1."""
    cdef int number = find_word(at, end, BOOLS, 6)
    return -1 if number < 0 else number & 1


cdef inline bint is_in_any_case(const uint8_t* at, const uint8_t* end, const char* word, int size) noexcept nogil:
    cdef int i
    for i in range(size if end - at == size else 0):
        if at[i] | 0x20 != word[i]:
            return False
    return end - at == size


cdef inline const uint8_t* take_digits(const uint8_t* at, const uint8_t* end, Digits* digits) noexcept nogil:
    cdef const uint8_t* start = at
    cdef uint64_t value = digits.value
    while at < end and is_digit(at[0]):
        value, at = value * 10 + (at[0] - c"0"), at + 1
    digits.value, digits.count = value, digits.count + (at - start)
    return at


cdef const uint8_t* take_thousands(const uint8_t* at, const uint8_t* end, uint8_t mark, Number* number) noexcept nogil:
    """Read the groups of three digits that follow the other mark, a no-break space or an apostrophe."""
    cdef uint8_t other = c"." if mark == c"," else c","
    cdef uint32_t point = 0
    cdef int size
    while at < end:
        size = take_char(at, end, &point)
        if size == 0 or (point != other and point not in (0xA0, 0x202F, 0x27, 0x2019)) or end - at < size + 3:
            break
        if not (is_digit(at[size]) and is_digit(at[size + 1]) and is_digit(at[size + 2])):
            break
        number.flags |= 0 if point != other else HAS_POINT if other == c"." else HAS_COMMA
        at = take_digits(at + size, at + size + 3, &number.digits)
    return at


cdef const uint8_t* take_exponent(
    const uint8_t* at, const uint8_t* end, bint is_lenient, Number* number
) noexcept nogil:
    """`at` follows the letter. NULL if no exponent does."""
    cdef uint8_t sign = at[0] if at < end and (at[0] == c"-" or at[0] == c"+") else 0
    cdef const uint8_t* start = at + (sign != 0)
    cdef int64_t exponent = 0
    at = start
    while at < end and is_digit(at[0]):
        exponent, at = min(exponent * 10 + (at[0] - c"0"), <int64_t>1 << 40), at + 1
    if at == start or (not is_lenient and (at - start > 3 or (sign != c"-" and exponent > LARGEST_EXPONENT))):
        return NULL
    if sign or number.is_negative or number.is_float:
        number.flags |= SURE_FLOAT
    else:
        number.flags |= BARE_EXPONENT
        if number.digits.count > 1 or number.digits.value == 0 or (start[0] == c"0" and at - start > 1):
            number.flags |= ODD_EXPONENT
    number.digits.power += -exponent if sign == c"-" else exponent
    number.is_float = True
    return at


cdef bint take_number(
    const uint8_t* at, const uint8_t* end, uint8_t mark, bint is_lenient, Number* number
) noexcept nogil:
    """Whether a cell that is not empty is a number with this decimal mark.

    `is_lenient` allows a plus sign, leading zeros and any exponent, as `int` and `float` do.
    """
    cdef Digits* digits = &number.digits
    cdef uint32_t sign = 0
    cdef int size = 0 if is_digit(at[0]) else take_char(at, end, &sign)
    number.is_negative, number.is_float, number.special, number.flags = sign == c"-" or sign == MINUS, False, 0, 0
    at += size if number.is_negative or sign == c"+" else 0
    digits.start, digits.count, digits.value, digits.power = at, 0, 0, 0
    at = take_digits(at, end, digits)
    cdef int64_t first_group = digits.count
    if first_group == 0 and (at == end or at[0] != c"." or mark != c"."):
        if is_in_any_case(at, end, "inf", 3) or is_in_any_case(at, end, "infinity", 8):
            number.special = INFINITY
        elif is_in_any_case(at, end, "nan", 3):
            number.special = NAN
        number.is_float, number.flags = True, SURE_FLOAT
        return number.special != 0 and sign != MINUS
    if first_group > MOST_DIGITS or (first_group > 1 and digits.start[0] == c"0" and not is_lenient):
        return False
    if at < end and at[0] != mark and first_group <= 3 and digits.value:
        at = take_thousands(at, end, mark, number)
    cdef int64_t whole = digits.count
    if at < end and at[0] == mark:
        at = take_digits(at + 1, end, digits)
        digits.power, number.is_float = whole - digits.count, True
        number.flags |= SURE_FLOAT | (HAS_POINT if mark == c"." else HAS_COMMA)
        if digits.count == 0 or (mark == c"," and digits.power == 0):
            return False
        if mark == c"," and is_surely_fraction(at, end, sign, whole > first_group, digits.power):
            number.flags |= SURE_COMMA
    elif sign == c"+" and not is_lenient:
        return False
    digits.end = at
    if at < end and at[0] | 0x20 == c"e":
        at = take_exponent(at + 1, end, is_lenient, number)
    return at == end and whole <= MOST_DIGITS


cdef inline bint is_surely_fraction(
    const uint8_t* at, const uint8_t* end, uint32_t sign, bint has_groups, int64_t power
) noexcept nogil:
    """`at` follows the digits after a comma."""
    cdef bint is_unsigned = sign != c"-" and sign != c"+" and sign != MINUS
    if has_groups:
        return is_unsigned and at[power - 5] == c"."
    return at == end and ((sign == c"-" and power >= -2) or (is_unsigned and power == -2 and at[-2] == c"0"))


cdef bint is_code(const uint8_t* at, const uint8_t* end) noexcept nogil:
    at += at[0] == c"+"
    if at == end or not is_digit(at[0]):
        return False
    while at < end and (is_digit(at[0]) or at[0] == c"," or at[0] == c"."):
        at += 1
    return at == end


cdef inline int flags_with(const uint8_t* at, const uint8_t* end, uint8_t mark, Number* number) noexcept nogil:
    cdef int shift = mark == c","
    if not take_number(at, end, mark, False, number):
        return NOT_POINT << shift
    if number.is_float:
        return NUMBER | number.flags | POINT_FLOAT << shift
    return NUMBER | number.flags | (LONG if number.digits.count > 15 else 0)


cdef int flags_of(const uint8_t* at, const uint8_t* end, uint8_t mark, int known, Number* number) noexcept nogil:
    """What a cell shows, without its spaces. `number` gets its reading with `mark`, if it has one.

    `known` is what its column has shown. Once the other mark is ruled out, it is tried only if this one fails.
    """
    if at == end:
        return 0
    cdef Number other
    cdef int flags = FILLED | flags_with(at, end, mark, number)
    if flags == FILLED | NUMBER or (flags & NUMBER and known & NOT_COMMA >> (mark == c",")):
        return flags
    if not flags & NUMBER and is_missing(at, end):
        return FILLED
    flags |= flags_with(at, end, c"." if mark == c"," else c",", &other)
    if flags & NUMBER:
        return flags
    return flags | (BOOL if take_bool(at, end) >= 0 else WORD | (CODE if is_code(at, end) else 0))


def cell_flags(bytes cell not None):
    cdef Number number
    cdef const uint8_t* at = cell
    cdef const uint8_t* end = trim_spaces(at, at + len(cell))
    return flags_of(skip_spaces(at, end), end, c".", 0, &number)
