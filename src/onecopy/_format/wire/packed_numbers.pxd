from cpython.float cimport PyFloat_FromDouble
from cpython.long cimport PyLong_FromLong
from libc.math cimport fabs, signbit
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy

from onecopy._format.wire.cursor cimport Cursor
from onecopy._format.wire.sink cimport Sink
from onecopy._format.wire.tags cimport (
    AS_DECIMAL, AS_F32, AS_F64, AS_I8, AS_I16, AS_I32, AS_I64, AS_U8, AS_U16, WIDTH_MASK, load_word,
)

cdef extern from *:
    """
    static const double onecopy_powers[13] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12};
    """
    const double* POWERS_OF_TEN "onecopy_powers"

cdef enum:
    MOST_DECIMALS = 9

# What a list's floats have in common. All zeros is the empty list's.
cdef struct Floats:
    double low, high
    int decimals  # over MOST_DECIMALS if they are not all decimal fractions
    bint are_wide  # whether one does not fit 32 bits

cdef int packing_for(sequence) except -1
cdef bint put_packed(Sink sink, sequence, Py_ssize_t count, int packing) except -1
cdef int packed_width(Cursor* cursor, int packing) except -1


cdef inline int64_t decimal_digits(double value, int decimals) noexcept nogil:
    return <int64_t>(value * POWERS_OF_TEN[decimals] + (0.5 if value >= 0 else -0.5))


cdef inline bint as_decimal(double value, int decimals, int64_t* digits) noexcept nogil:
    """Whether `value` is exactly 32 bits of digits over a power of ten, as 12.34 is 1234 / 100."""
    if not fabs(value * POWERS_OF_TEN[decimals]) < 2147483647.0 or (value == 0 and signbit(value)):
        return False
    digits[0] = decimal_digits(value, decimals)
    return <double>digits[0] / POWERS_OF_TEN[decimals] == value


cdef inline bint fits_float32(double value) noexcept nogil:
    return fabs(value) < 3e38 and <float>value == value


cdef inline void add_float(Floats* floats, double value) noexcept nogil:
    cdef int64_t digits
    floats.are_wide = floats.are_wide or not fits_float32(value)
    # More decimals are the same fraction, so the earlier values stay exact as long as they fit.
    while floats.decimals <= MOST_DECIMALS and not as_decimal(value, floats.decimals, &digits):
        floats.decimals += 1
    floats.low, floats.high = min(floats.low, value), max(floats.high, value)


cdef inline int packing_of_floats(const Floats* floats) noexcept nogil:
    cdef int64_t low = 0, high = 0
    cdef int decimals = floats.decimals
    if decimals <= MOST_DECIMALS and as_decimal(floats.low, decimals, &low):
        if as_decimal(floats.high, decimals, &high):
            if low >= 0 and high <= 0xFFFF:
                return AS_DECIMAL + (decimals << 4) + 2
            if floats.are_wide:
                return AS_DECIMAL + (decimals << 4) + 4
    return AS_F64 if floats.are_wide else AS_F32


cdef inline int packing_of_ints(int64_t low, int64_t high) noexcept nogil:
    if low >= 0 and high <= 0xFFFF:
        return AS_U8 if high <= 0xFF else AS_U16
    if low == <int16_t>low and high == <int16_t>high:
        return AS_I8 if low == <int8_t>low and high == <int8_t>high else AS_I16
    return AS_I32 if low == <int32_t>low and high == <int32_t>high else AS_I64


cdef inline bint has_floats(int packing) noexcept:
    return packing >= AS_F32


cdef inline double unpack_float(const uint8_t* at, int packing) noexcept:
    cdef uint64_t word = load_word(at)
    cdef double wide
    cdef float narrow
    if packing >= AS_DECIMAL:
        wide = <int32_t><uint16_t>word if packing & WIDTH_MASK == 2 else <int32_t>word
        return wide / POWERS_OF_TEN[(packing - AS_DECIMAL) >> 4]
    if packing == AS_F64:
        memcpy(&wide, at, 8)
        return wide
    memcpy(&narrow, at, 4)
    return narrow


cdef inline int64_t unpack_int(const uint8_t* at, int packing) noexcept:
    cdef uint64_t word = load_word(at)
    if packing == AS_I8:
        return <int8_t>word
    if packing == AS_U8:
        return <uint8_t>word
    if packing == AS_I16:
        return <int16_t>word
    if packing == AS_U16:
        return <uint16_t>word
    return <int32_t>word if packing == AS_I32 else <int64_t>word


cdef inline object unpack(const uint8_t* at, int packing):
    """Decode the number at `at`, where a whole word must be readable."""
    if has_floats(packing):
        return PyFloat_FromDouble(unpack_float(at, packing))
    return PyLong_FromLong(unpack_int(at, packing))
