# cython: boundscheck=False, wraparound=False
"""`container[i]` for a batch of indices at once, for the containers in which that runs none of the user's code."""

from cpython.object cimport PyObject_IsInstance
from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy

from onecopy._format.batch.arrays cimport describe_cell
from onecopy._format.batch.column cimport (
    ARRAY_CELL, IN_CELL, IN_TABLE, INT_CELL, NUMPY_SCALAR_CELL, TENSOR_CELL, Cell, column_of, new_column,
)
from onecopy._format.batch.indices cimport index_within, new_indices
from onecopy._format.batch.table cimport Table, table_of
from onecopy._format.pytypes.shared_object cimport Collection
from onecopy._format.wire.array_layout cimport Layout
from onecopy._format.wire.cpython cimport item_at, item_count
from onecopy._format.wire.tags cimport prefetch
from onecopy._format.wire.tensor cimport BOOL_ELEMENT, INT32_ELEMENT, INT64_ELEMENT, LAST_SCALAR, NO_ELEMENT, size_of

from onecopy._format.batch.indices import Irregular


cdef Indices indices_in(Column column):
    """The cells as indices, if each is an int, or a signed 32-bit or 64-bit number of NumPy's or torch's."""
    cdef Indices indices = new_indices(column.count)
    cdef Layout layout
    cdef const uint8_t* number
    cdef Cell* cell
    cdef Py_ssize_t row
    cdef int element
    cdef int32_t narrow
    for row in range(column.count):
        cell = column.cells + row
        if cell.kind == INT_CELL:
            indices.items[row] = cell.bits
            continue
        indices.are_ints, element, number = False, NO_ELEMENT, <uint8_t*>&cell.bits
        if cell.kind == NUMPY_SCALAR_CELL:
            element = cell.element
        elif cell.kind == TENSOR_CELL:
            element = describe_cell(cell, &layout, &number, row > 0)
            element = element if element != NO_ELEMENT and layout.axes == 0 else NO_ELEMENT
        if element == INT64_ELEMENT:
            memcpy(indices.items + row, number, 8)
        elif element == INT32_ELEMENT:
            memcpy(&narrow, number, 4)
            indices.items[row] = narrow
        else:
            raise Irregular
    return indices


cpdef Indices indices_of(given):
    """The indices that iterating over `given` would give. There must be some."""
    cdef Indices indices, every
    cdef Py_ssize_t row
    if type(given) is Indices:
        indices = <Indices>given
    elif type(given) is list or type(given) is tuple:
        indices = indices_in(column_of(given))
    elif PyObject_IsInstance(given, dict):  # whose items are not what it iterates over
        raise Irregular
    else:
        every = new_indices(len(given))
        for row in range(every.count):
            every.items[row] = row
        indices = indices_in(rows_of(given, every))
    if indices.count == 0:
        raise Irregular
    return indices


cdef Column rows_of(container, Indices indices):
    if isinstance(container, Collection):
        if (column := container._column(indices)) is None:
            raise Irregular
        return <Column?>column
    cls = type(container)
    if cls is list or cls is tuple:
        return rows_of_list(container, indices)
    if cls is range or (cls is dict and indices.are_ints):
        return column_of([container[index] for index in indices.tolist()])
    return rows_of_array(container, indices)


cdef Column rows_of_list(items, Indices indices):
    cdef Column column = new_column(indices.count, [])
    cdef Py_ssize_t row
    for row in range(indices.count):
        prefetch(item_at(items, index_within(indices, row, item_count(items))))
    for row in range(indices.count):
        column.set_object(row, <object>item_at(items, index_within(indices, row, item_count(items))))
    return column


cdef Column rows_of_array(array, Indices indices):
    cdef Column whole = column_of((array,))
    cdef Layout layout
    cdef const uint8_t* first
    cdef Cell* cell
    cdef Py_ssize_t row
    cdef int kind = whole.cells.kind
    if kind != ARRAY_CELL and kind != TENSOR_CELL:
        raise Irregular
    cdef Table table = table_of(array, kind == TENSOR_CELL, &layout, &first)
    if table is None and kind == ARRAY_CELL:  # such as one of strings
        return column_of([array[index] for index in indices.tolist()])
    if table is None:
        raise Irregular
    cdef Column column = new_column(indices.count, [table])
    for row in range(indices.count):
        cell = column.cells + row
        cell.kind, cell.home, cell.owner = kind, IN_TABLE, <PyObject*>table
        cell.bits = <int64_t>first + index_within(indices, row, layout.shape[0]) * layout.strides[0]
        prefetch(<void*>cell.bits)
    if kind == ARRAY_CELL and layout.axes == 1:
        as_scalars(column, table.element)
    return column


cdef int as_scalars(Column column, int element) except -1:
    """Make the rows of a flat ndarray the scalars that indexing it gives."""
    cdef Py_ssize_t row
    cdef Cell scalar
    cdef int size = size_of(element)
    if element > LAST_SCALAR:
        raise Irregular
    scalar.kind, scalar.home, scalar.element, scalar.bits, scalar.owner = NUMPY_SCALAR_CELL, IN_CELL, element, 0, NULL
    for row in range(column.count):
        if size == 8:
            memcpy(&scalar.bits, <void*>column.cells[row].bits, 8)
        else:
            memcpy(&scalar.bits, <void*>column.cells[row].bits, size)
        if element == BOOL_ELEMENT:
            scalar.bits = scalar.bits != 0
        column.cells[row] = scalar
    return 0
