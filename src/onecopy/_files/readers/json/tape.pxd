from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from onecopy._format.encode.utf8 cimport SPACE

cdef enum:
    KEY = 0  # the kind of an object's key. A value's is NONE, FALSE, TRUE, INT64, BIG_INT, FLOAT, UTF8, LIST or DICT

cdef enum Fault:
    NO_VALUE
    NO_COMMA
    NO_COLON
    NO_KEY
    UNTERMINATED
    CONTROL_CHARACTER
    BAD_ESCAPE
    BAD_UNICODE_ESCAPE
    TOO_MANY_DIGITS
    TOO_DEEP

cdef union Payload:
    int64_t whole
    double real
    const uint8_t* text  # a string's UTF-8 without escapes, or a big int's sign and digits
    int64_t length  # of a container, in tokens, with all that it holds

cdef struct Token:
    uint32_t kind
    uint32_t size  # of a text, in bytes, or of a container, in members
    Payload payload

cdef struct Parser:
    const uint8_t* end  # a zero byte lies here, which ends any token
    Token* tape
    Token* next  # the tape's end
    uint8_t* unescaped  # the strings that had escapes
    uint8_t* unescaped_end
    uint64_t spaces  # a bit for each character that is white space
    int64_t most_digits
    Fault fault
    const uint8_t* fault_at
    const uint8_t* reached  # how far it had read by then

# Each returns the place after what it has read, or NULL for a fault.
cdef const uint8_t* take_value(Parser* parser, const uint8_t* at, int depth) noexcept nogil
cdef const uint8_t* take_key(Parser* parser, const uint8_t* at) noexcept nogil
cdef const uint8_t* unescape(Parser* parser, const uint8_t* at, const uint8_t* limit) noexcept nogil


cdef inline const uint8_t* skip_white(const Parser* parser, const uint8_t* at) noexcept nogil:
    while at[0] <= SPACE and parser.spaces >> at[0] & 1:
        at += 1
    return at


cdef inline const uint8_t* fail(Parser* parser, Fault fault, const uint8_t* at) noexcept nogil:
    parser.fault, parser.fault_at, parser.reached = fault, at, at
    return NULL
