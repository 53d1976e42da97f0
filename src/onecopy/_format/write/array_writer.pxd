cimport cython
from libc.stdint cimport int64_t, uint8_t

from onecopy._format.wire.array_layout cimport Layout
from onecopy._format.wire.cursor cimport Cursor
from onecopy._format.wire.sink cimport Sink

# An array whose data is still to be written.
cdef struct View:
    const uint8_t* lowest
    int64_t span
    int64_t descriptor  # the position of its ARRAY value

# A run of views that overlap or touch.
cdef struct Group:
    Py_ssize_t first
    Py_ssize_t stop  # past its last view
    int64_t descriptor  # the lowest of its views'
    int64_t span
    int64_t cost  # bytes, if each view is stored by itself without gaps
    bint whole  # whether the span is stored as one block
    bint overlaps  # whether any view starts before an earlier one ends


@cython.final
cdef class ArrayWriter:
    cdef Sink sink
    cdef View* views
    cdef Group* groups
    cdef Py_ssize_t count
    cdef Py_ssize_t capacity
    cdef Py_ssize_t group_count  # zero until `plan`
    cdef list owners  # keeps the views' memory alive; starts with None, so that there is always a last one
    cdef bint keeps_overlaps  # under exact=True: every view that may overlap another still does

    cdef int put(self, array, int64_t dtype, bint alone) except -1
    cdef int put_elsewhere(self, array, int64_t dtype, int64_t referenced, int64_t first) except -1
    cdef int layout_of(self, Cursor* written, Py_ssize_t view, Layout* layout) except -1
    cdef Group group_from(self, Cursor* written, Py_ssize_t first) except *
    cdef int put_group(self, Cursor* written, Group group) except -1
    cdef Py_ssize_t list_groups(self, Cursor* written) except -1
    cdef bytes spans(self)
    cdef int64_t plan(self) except -1
    cdef int finish(self) except -1
