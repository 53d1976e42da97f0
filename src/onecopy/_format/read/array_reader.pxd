from cpython.ref cimport PyObject
from libc.stdint cimport uint8_t

from onecopy._format.read.source cimport ReadState, Source
from onecopy._format.wire.array_layout cimport Layout
from onecopy._format.wire.cursor cimport Cursor

cdef object take_referenced(Source source, Cursor* cursor)
cdef object find_data(Source source, Cursor* cursor, Layout* layout, bint in_tensor, const uint8_t** lowest)
cdef int find_tensor(Source source, Cursor* cursor, Layout* layout, const uint8_t** lowest, PyObject** home) except -1
cdef object take_array(Source source, ReadState* reading, Layout* layout, dtype)
cdef object take_plain_tensor(Source source, ReadState* reading)
