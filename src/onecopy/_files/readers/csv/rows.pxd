cimport cython
from libc.stdint cimport int64_t, uint8_t

cdef struct Span:
    const uint8_t* start
    const uint8_t* end


@cython.final
cdef class Rows:
    cdef object splitter
    cdef bytes data
    cdef const uint8_t* base
    cdef const uint8_t* at
    cdef const uint8_t* end
    cdef uint8_t* unquoted  # room for the cells that have doubled quotation marks
    cdef Span* cells
    cdef int64_t width, named
    cdef bint keeps_blanks
    cdef readonly int64_t start  # the index of the present row, or -1
    cdef readonly int64_t first_dropped  # that of a blank row with `width` cells, or -1

    cdef bint advance(self) except -1 nogil
