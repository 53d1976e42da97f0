"""Lists of one type of number, stored at the narrowest width that gives every number back exactly."""

from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow

from onecopy._format.wire.cpython cimport item_at, item_count
from onecopy._format.wire.cursor cimport damaged
from onecopy._format.wire.sink cimport claim
from onecopy._format.wire.tags cimport UNPACKED


cdef int packing_for(sequence) except -1:
    """The narrowest packing for a list or a tuple, or UNPACKED if none holds its items."""
    if item_count(sequence) == 0:
        return UNPACKED
    return float_packing(sequence) if type(<object>item_at(sequence, 0)) is float else int_packing(sequence)


cdef int float_packing(sequence) noexcept:
    cdef Py_ssize_t i
    cdef Floats floats = Floats(0, 0, 0, False)
    for i in range(item_count(sequence)):
        if type(<object>item_at(sequence, i)) is not float:
            return UNPACKED
        add_float(&floats, PyFloat_AS_DOUBLE(<object>item_at(sequence, i)))
    return packing_of_floats(&floats)


cdef int int_packing(sequence) noexcept:
    cdef Py_ssize_t i
    cdef int64_t value, low = 0, high = 0
    cdef int overflow
    for i in range(item_count(sequence)):
        if type(<object>item_at(sequence, i)) is not int:
            return UNPACKED
        value = PyLong_AsLongLongAndOverflow(<object>item_at(sequence, i), &overflow)
        if overflow:
            return UNPACKED
        low, high = min(low, value), max(high, value)
    return packing_of_ints(low, high)


cdef inline bint pack(item, int packing, uint8_t* at) noexcept:
    """Encode `item` at `at`, which has space for a whole word. Returns False if it does not fit the packing."""
    cdef int64_t whole = 0
    cdef int overflow = 0, unused = 64 - 8 * (packing & WIDTH_MASK)
    cdef double wide
    cdef float narrow
    if type(item) is not (float if packing >= AS_F32 else int):
        return False
    if packing >= AS_DECIMAL:
        overflow = not as_decimal(PyFloat_AS_DOUBLE(item), (packing - AS_DECIMAL) >> 4, &whole)
    elif packing == AS_F64:
        wide = PyFloat_AS_DOUBLE(item)
        memcpy(at, &wide, 8)
        return True
    elif packing == AS_F32:
        narrow = <float>PyFloat_AS_DOUBLE(item)
        memcpy(at, &narrow, 4)
        return fits_float32(PyFloat_AS_DOUBLE(item))
    else:
        whole = PyLong_AsLongLongAndOverflow(item, &overflow)
    memcpy(at, &whole, 8)
    if packing == AS_U8 or (packing & WIDTH_MASK == 2 and packing != AS_I16):  # the unsigned packings
        return not overflow and (<uint64_t>whole << unused) >> unused == <uint64_t>whole
    return not overflow and <int64_t>(<uint64_t>whole << unused) >> unused == whole


cdef bint put_packed(Sink sink, sequence, Py_ssize_t count, int packing) except -1:
    """Write the numbers. Returns False if another thread changed the list so that it no longer fits the packing."""
    cdef Py_ssize_t i
    cdef uint8_t* at
    for i in range(count):
        at = claim(sink, packing & WIDTH_MASK)  # may let other threads run
        if i >= item_count(sequence) or not pack(<object>item_at(sequence, i), packing, at):
            return False
    return True


cdef int packed_width(Cursor* cursor, int packing) except -1:
    """Check a packing that was read, and return the bytes in each of its numbers."""
    cdef int width = packing & WIDTH_MASK
    if packing >= AS_DECIMAL and (width == 2 or width == 4):
        return width
    if packing not in (AS_I8, AS_I16, AS_I32, AS_I64, AS_U8, AS_U16, AS_F32, AS_F64):
        damaged(cursor, "a list has an unknown packing")
    return width
