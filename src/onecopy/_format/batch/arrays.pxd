from libc.stdint cimport uint8_t

from onecopy._format.batch.column cimport Cell, Column
from onecopy._format.wire.array_layout cimport Layout

cdef int describe_cell(const Cell* cell, Layout* layout, const uint8_t** first, bint is_likely_plain) except -1
cdef object new_output(int element, tuple shape, uint8_t** data)
cdef object stacked(Column column, bint has_fallback)
