cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from onecopy._format.batch.column cimport Column
from onecopy._format.batch.indices cimport Indices
from onecopy._format.read.source cimport LazyHeader, Source
from onecopy._format.wire.parts cimport Pointers


@cython.final
cdef class Slots:
    cdef Pointers words
    cdef list origins  # (source, packing) for each store that the words lead to
    # The last two values that were read and that no ledger knows, with their words. A shuffle puts them back.
    cdef object latest, earlier
    cdef size_t latest_word, earlier_word

    cdef object get(self, Py_ssize_t index)
    cdef int fill_column(self, Column column, Indices indices) except -1
    cdef object value_of(self, PyObject* word)
    cdef PyObject* word_for(self, value) except NULL
    cdef Py_ssize_t origin_number(self, Source source, int packing) except -2
    cdef int add_stored(
        self, Source source, const LazyHeader* lazy, Py_ssize_t start, Py_ssize_t step, Py_ssize_t size
    ) except -1
    cdef int add_slots(self, Slots other, Py_ssize_t start, Py_ssize_t step, Py_ssize_t size) except -1
    cdef int add_values(self, values) except -1
    cdef int put(self, Py_ssize_t index, value) except -1
    cdef int insert(self, Py_ssize_t index, value) except -1
    cdef object pop(self, Py_ssize_t index)
    cdef int replace(self, key, Slots new) except -1
    cdef int splice(self, Py_ssize_t start, Py_ssize_t count, Slots new) except -1
    cdef int sort(self, key, bint reverse) except -1
    cdef void reverse(self) noexcept
    cdef int fill_plain(self, list items, session) except -1


cdef Slots new_slots()
