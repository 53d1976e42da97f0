cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint8_t

from onecopy._format.batch.column cimport Column

# How far one stored container has been read.
cdef struct Walk:
    const uint8_t* first  # its first entry
    const uint8_t* at
    const uint8_t* end  # of the bytes that may be read
    int64_t count
    int64_t number  # of the entry at `at`
    PyObject* keys  # borrowed from the source: a tuple, or NULL if each key stands before its value
    int packing


@cython.final
cdef class Fields:
    cdef Column whole
    cdef Walk* walks
    cdef int64_t detours  # entries that were passed over

    cdef list keys_of(self, Py_ssize_t row)
    cdef Column value_for(self, key, bint is_last)
    cdef Py_ssize_t length_of(self, Py_ssize_t row) noexcept
    cdef Py_ssize_t common_length(self) noexcept
    cdef Column item_at(self, Py_ssize_t number, bint is_last)


cdef Fields fields_of(Column whole)
cdef object class_at(Column column, Py_ssize_t row)
