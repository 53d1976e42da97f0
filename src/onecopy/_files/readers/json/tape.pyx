"""Parses JSON to tokens. It accepts what `json.loads` accepts, and finds the same faults at the same places.

Nothing here allocates. The tape needs a token for every two bytes of text, plus MAX_DEPTH, and the unescaped strings
are no longer than the text.
"""

from libc.math cimport INFINITY, NAN
from libc.string cimport memcmp, memcpy

from onecopy._format.encode.digits cimport Digits, fits_int64, to_double, to_int64
from onecopy._format.encode.utf8 cimport CR, LF, TAB, find_escape, is_digit
from onecopy._format.wire.stack_guard cimport stack_is_low
from onecopy._format.wire.tags cimport BIG_INT, DICT, FALSE, FLOAT, INT64, LIST, MAX_DEPTH, NONE, TRUE, UTF8

cdef enum:
    QUOTE = 34
    BACKSLASH = 92


cdef inline Token* add(Parser* parser, int kind) noexcept nogil:
    cdef Token* token = parser.next
    parser.next, token.kind = token + 1, kind
    return token


cdef inline int take_hex(const uint8_t* at) noexcept nogil:
    """The number in four hex digits, or -1."""
    cdef int i, point = 0
    for i in range(4):
        if is_digit(at[i]):
            point = point << 4 | (at[i] - c"0")
        elif c"a" <= at[i] | 0x20 <= c"f":
            point = point << 4 | ((at[i] | 0x20) - c"a" + 10)
        else:
            return -1
    return point


cdef inline uint8_t* store_char(uint8_t* at, uint32_t point) noexcept nogil:
    cdef int i, more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
    for i in range(more):
        at[more - i], point = 0x80 | point & 0x3F, point >> 6
    at[0] = point | (0xFF80 >> more if more else 0)
    return at + more + 1


cdef inline uint8_t escaped(uint8_t letter) noexcept nogil:
    """The character that a backslash and this letter stand for, or 0."""
    if letter == QUOTE or letter == BACKSLASH or letter == c"/":
        return letter
    if letter == c"n" or letter == c"t" or letter == c"r":
        return LF if letter == c"n" else TAB if letter == c"t" else CR
    return 8 if letter == c"b" else 12 if letter == c"f" else 0


cdef inline bint ends_line(const Parser* parser, uint8_t byte) noexcept nogil:
    """In JSON Lines, where it is no white space, a line's end cuts a string short."""
    return (byte == LF or byte == CR) and not parser.spaces >> byte & 1


cdef const uint8_t* unescape(Parser* parser, const uint8_t* at, const uint8_t* limit) noexcept nogil:
    """Add a string's characters to `unescaped`, up to its closing quotation mark or to about `limit`."""
    cdef uint8_t* target = parser.unescaped_end
    cdef const uint8_t* special
    cdef int point, low
    while at < limit and at[0] != QUOTE:
        if at[0] != BACKSLASH:
            if at[0] < SPACE:
                if ends_line(parser, at[0]):
                    break
                return fail(parser, CONTROL_CHARACTER, at)
            special = find_escape(at, limit)
            memcpy(target, at, special - at)
            target, at = target + (special - at), special
        elif at[1] == c"u":
            point = take_hex(at + 2)
            if point < 0:
                return fail(parser, BAD_UNICODE_ESCAPE, at + 1)
            at += 6
            if point >> 10 == 0xD800 >> 10 and at[0] == BACKSLASH and at[1] == c"u":
                low = take_hex(at + 2)
                if low >> 10 == 0xDC00 >> 10:
                    point, at = 0x10000 + ((point & 0x3FF) << 10 | low & 0x3FF), at + 6
            target = store_char(target, point)
        elif escaped(at[1]):
            target[0] = escaped(at[1])
            target, at = target + 1, at + 2
        elif at + 1 == parser.end or ends_line(parser, at[1]):
            at += 1
        else:
            return fail(parser, BAD_ESCAPE, at)
    parser.unescaped_end = target
    return at


cdef inline const uint8_t* take_string(Parser* parser, const uint8_t* opening, int kind) noexcept nogil:
    cdef const uint8_t* text = opening + 1
    cdef const uint8_t* at = find_escape(text, parser.end)
    cdef int64_t size = at - text
    if at[0] != QUOTE:
        memcpy(parser.unescaped_end, text, size)
        text = parser.unescaped_end
        parser.unescaped_end += size
        at = unescape(parser, at, parser.end)
        if at == NULL:
            return NULL
        if at[0] != QUOTE:
            parser.fault, parser.fault_at, parser.reached = UNTERMINATED, opening, at
            return NULL
        size = parser.unescaped_end - text
    cdef Token* token = add(parser, kind)
    token.size, token.payload.text = size, text
    return at + 1


cdef inline const uint8_t* take_digits(const uint8_t* at, uint64_t* value) noexcept nogil:
    cdef uint64_t number = value[0]
    while is_digit(at[0]):
        number, at = number * 10 + (at[0] - c"0"), at + 1
    value[0] = number
    return at


cdef inline const uint8_t* take_number(Parser* parser, const uint8_t* start) noexcept nogil:
    """`start` has a digit, or a minus sign and then one."""
    cdef bint is_negative = start[0] == c"-"
    cdef Digits digits
    cdef Token* token
    cdef const uint8_t* mark
    cdef int64_t exponent = 0
    digits.start, digits.value, digits.power = start + is_negative, 0, 0
    cdef const uint8_t* at = digits.start + 1 if digits.start[0] == c"0" else take_digits(digits.start, &digits.value)
    cdef const uint8_t* whole_end = at
    if at[0] == c"." and is_digit(at[1]):
        at = take_digits(at + 1, &digits.value)
        digits.power = whole_end + 1 - at
    digits.end, digits.count = at, whole_end - digits.start - digits.power
    if at[0] | 0x20 == c"e":
        mark = at + 1 + (at[1] == c"-" or at[1] == c"+")
        if is_digit(mark[0]):
            while is_digit(mark[0]):
                exponent, mark = min(exponent * 10 + (mark[0] - c"0"), <int64_t>1 << 40), mark + 1
            digits.power, at = digits.power + (-exponent if at[1] == c"-" else exponent), mark
    if at != whole_end:
        add(parser, FLOAT).payload.real = -to_double(&digits) if is_negative else to_double(&digits)
    elif fits_int64(&digits, is_negative):
        add(parser, INT64).payload.whole = to_int64(&digits, is_negative)
    elif 0 < parser.most_digits < digits.count:
        parser.fault, parser.fault_at, parser.reached = TOO_MANY_DIGITS, start, at
        return NULL
    else:
        token = add(parser, BIG_INT)
        token.size, token.payload.text = at - start, start
    return at


cdef inline bint has_word(const Parser* parser, const uint8_t* at, const char* word, int size) noexcept nogil:
    return parser.end - at >= size and memcmp(at, word, size) == 0


cdef const uint8_t* take_word(Parser* parser, const uint8_t* at) noexcept nogil:
    cdef bint is_negative = at[0] == c"-"
    if has_word(parser, at, "null", 4) or has_word(parser, at, "true", 4):
        add(parser, NONE if at[0] == c"n" else TRUE)
        return at + 4
    if has_word(parser, at, "false", 5):
        add(parser, FALSE)
        return at + 5
    if has_word(parser, at, "NaN", 3):
        add(parser, FLOAT).payload.real = NAN
        return at + 3
    if has_word(parser, at + is_negative, "Infinity", 8):
        add(parser, FLOAT).payload.real = -INFINITY if is_negative else INFINITY
        return at + is_negative + 8
    return fail(parser, NO_VALUE, at)


cdef const uint8_t* take_key(Parser* parser, const uint8_t* at) noexcept nogil:
    """Read a key and its colon."""
    at = take_string(parser, at, KEY) if at[0] == QUOTE else fail(parser, NO_KEY, at)
    if at == NULL:
        return NULL
    at = skip_white(parser, at)
    return skip_white(parser, at + 1) if at[0] == c":" else fail(parser, NO_COLON, at)


cdef const uint8_t* take_container(Parser* parser, const uint8_t* at, int depth) noexcept nogil:
    if depth >= MAX_DEPTH or stack_is_low(depth):
        return fail(parser, TOO_DEEP, at)
    cdef bint is_keyed = at[0] == c"{"
    cdef uint8_t closing = c"}" if is_keyed else c"]"
    cdef Token* token = add(parser, DICT if is_keyed else LIST)
    cdef uint32_t count = 0
    at = skip_white(parser, at + 1)
    while count or at[0] != closing:
        if is_keyed:
            at = take_key(parser, at)
            if at == NULL:
                return NULL
        at = take_any(parser, at, depth + 1)
        if at == NULL:
            return NULL
        at, count = skip_white(parser, at), count + 1
        if at[0] == closing:
            break
        if at[0] != c",":
            return fail(parser, NO_COMMA, at)
        at = skip_white(parser, at + 1)
    token.size, token.payload.length = count, parser.next - token
    return at + 1


cdef inline const uint8_t* take_any(Parser* parser, const uint8_t* at, int depth) noexcept nogil:
    if at[0] == QUOTE:
        return take_string(parser, at, UTF8)
    if is_digit(at[at[0] == c"-"]):
        return take_number(parser, at)
    if at[0] == c"{" or at[0] == c"[":
        return take_container(parser, at, depth)
    return take_word(parser, at)


cdef const uint8_t* take_value(Parser* parser, const uint8_t* at, int depth) noexcept nogil:
    return take_any(parser, at, depth)
