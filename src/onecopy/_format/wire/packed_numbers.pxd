from cpython.float cimport PyFloat_FromDouble
from cpython.long cimport PyLong_FromLong
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy

from onecopy._format.wire.cursor cimport Cursor
from onecopy._format.wire.sink cimport Sink
from onecopy._format.wire.tags cimport (
    AS_DECIMAL, AS_F32, AS_F64, AS_I8, AS_I16, AS_I32, AS_U8, AS_U16, WIDTH_MASK, load_word,
)

cdef extern from *:
    """
    static const double onecopy_powers[13] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12};
    """
    const double* POWERS_OF_TEN "onecopy_powers"

cdef int packing_for(sequence) except -1
cdef bint put_packed(Sink sink, sequence, Py_ssize_t count, int packing) except -1
cdef int packed_width(Cursor* cursor, int packing) except -1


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
