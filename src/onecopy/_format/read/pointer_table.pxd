cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

cdef struct PointerSlot:
    int64_t number
    PyObject* pointer


@cython.final
cdef class PointerTable:
    cdef PointerSlot* slots
    cdef size_t mask
    cdef size_t count

    cdef int resize(self, size_t capacity) except -1
    cdef int add(self, int64_t number, obj) except -1
    cdef void forget(self, int64_t number, PyObject* pointer) noexcept
    cdef list items(self)


cdef inline size_t home_slot(PointerTable table, int64_t number) noexcept:
    return ((<size_t>number * 0x9E3779B97F4A7C15ULL) >> 28) & table.mask


cdef inline PointerSlot* slot_for(PointerTable table, int64_t number) noexcept:
    """The slot that has this number, or the empty one where it belongs."""
    cdef size_t i = home_slot(table, number)
    while table.slots[i].pointer != NULL and table.slots[i].number != number:
        i = (i + 1) & table.mask
    return table.slots + i
