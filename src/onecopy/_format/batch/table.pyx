# cython: boundscheck=False, wraparound=False
"""Arrays of one dtype and geometry: the rows of one larger array, or stored ones whose descriptors are alike.

Most records' arrays differ only in their position, so comparing a descriptor's bytes saves parsing it.
"""

cimport cython
from cpython.ref cimport PyObject
from libc.string cimport memcpy, memset

from onecopy._format.read.array_reader cimport find_data, find_tensor
from onecopy._format.read.constants cimport constant_at
from onecopy._format.read.private_memory cimport PrivateMemory
from onecopy._format.wire.array_layout cimport take_layout
from onecopy._format.wire.cursor cimport take, take_count
from onecopy._format.wire.ndarray cimport describe, dtype_of
from onecopy._format.wire.tags cimport ARRAY, ARRAY_POSITION, CONSTANT, ELSEWHERE, POSITION
from onecopy._format.wire.tensor cimport DECODED, NO_ELEMENT, UNKNOWN, describe_tensor, element_of, size_of

from onecopy._format.pytypes import rebuilders

cdef object rebuild_tensor = rebuilders.rebuild_tensor


@cython.final
@cython.no_gc
cdef class Table:
    """What the cells of such arrays have in common."""


cdef Table table_of(array, bint is_tensor, Layout* whole, const uint8_t** first):
    """The table of an ndarray's or a tensor's rows, or None if it is not plain. It fills in the whole's geometry."""
    cdef Table table = Table.__new__(Table)
    cdef int axis
    if is_tensor:
        table.element = describe_tensor(array, whole, first, UNKNOWN)
        if table.element != NO_ELEMENT:
            array = array.detach()  # which keeps the memory if another thread assigns to `.data`
            table.element = describe_tensor(array, whole, first, DECODED)
    else:
        first[0], table.element = describe(array, whole), element_of(dtype_of(array))
    if table.element == NO_ELEMENT or whole.axes == 0:
        return None
    first[0] += whole.lead
    table.owner, table.are_tensors = array, is_tensor
    table.row.axes, table.row.itemsize = whole.axes - 1, whole.itemsize
    for axis in range(table.row.axes):
        table.row.shape[axis], table.row.strides[axis] = whole.shape[axis + 1], whole.strides[axis + 1]
    return table


cdef Table stored_table(Source source, Cursor* cursor, const uint8_t** first):
    """The table of the ARRAY or REDUCED value at the cursor, which is left after it.

    None, with the cursor anywhere, unless that is a plain array or tensor.
    """
    cdef const uint8_t* start = cursor.at
    cdef const uint8_t* descriptor = start
    cdef PyObject* home
    cdef bint is_tensor = take(cursor, 1)[0] != ARRAY
    if is_tensor and (take_count(cursor) or take(cursor, 1)[0] != CONSTANT):
        return None
    if is_tensor and constant_at(source, take_count(cursor)) is not rebuild_tensor:
        return None
    cdef Table table = Table.__new__(Table)
    if is_tensor:
        descriptor = cursor.at + 1  # past the count of arguments
        table.element = find_tensor(source, cursor, &table.row, first, &home)
    else:
        take_layout(cursor, &table.row)
        found = find_data(source, cursor, &table.row, False, first)
        home, table.element = <PyObject*>found, element_of(constant_at(source, table.row.dtype))
    if table.element == NO_ELEMENT or table.row.itemsize != size_of(table.element):
        return None
    table.owner, table.are_tensors = source, is_tensor
    if home != <PyObject*>source:
        table.base = first[0] - table.row.position
        note_bounds(table, <object>home)
    first[0] += table.row.lead
    if descriptor[0] == ARRAY:
        note_bytes(table, start, descriptor, cursor)
    return table


cdef void note_bounds(Table table, home) noexcept:
    cdef int64_t size
    if type(home) is PrivateMemory:
        table.first_position, size = (<PrivateMemory>home).offset, (<PrivateMemory>home).size
    else:
        size = (<Source>home).whole.end - (<Source>home).whole.start
    table.last_position = table.first_position + size - table.row.span


cdef int note_bytes(Table table, const uint8_t* start, const uint8_t* descriptor, const Cursor* after) except -1:
    cdef Layout layout
    cdef Cursor cursor = after[0]
    cdef const uint8_t* tail = after.at
    if table.row.flags & INLINE:
        cursor.at, tail = descriptor + 1, after.start + table.row.position + table.row.span
        take_layout(&cursor, &layout)
    cdef int64_t head_size = cursor.at - start, tail_size = after.at - tail
    if head_size > 8 * HEAD_WORDS or tail_size > 8 or table.row.flags & INLINE and table.row.flags & ELSEWHERE:
        return 0
    table.head_size, table.tail_size, table.position_at = head_size, tail_size, descriptor + ARRAY_POSITION - start
    memcpy(table.head, start, head_size)
    memset(table.head_masks, 0xFF, head_size)
    memset(<uint8_t*>table.head_masks + table.position_at, 0, POSITION)
    memcpy(&table.tail, tail, tail_size)
    memset(&table.tail_mask, 0xFF, tail_size)
    return 0
