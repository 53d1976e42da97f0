cimport cython
from cpython.ref cimport Py_XINCREF, PyObject
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from onecopy._format.batch.indices cimport Indices
from onecopy._format.batch.table cimport Table
from onecopy._format.read.constants cimport constant_at
from onecopy._format.read.source cimport LazyHeader, Source
from onecopy._format.wire.cursor cimport Cursor, take, take_count
from onecopy._format.wire.scalars cimport take_int, take_short_ascii
from onecopy._format.wire.tags cimport CONSTANT, FLOAT, INT8, INT64, SHORT_ASCII, load_word

# What a cell's value is. Those up to NUMPY_SCALAR_CELL are scalars, which cannot change.
cdef enum Kind:
    NONE_CELL
    TEXT_CELL  # str or bytes
    HUGE_INT_CELL
    BOOL_CELL
    INT_CELL
    FLOAT_CELL
    NUMPY_SCALAR_CELL
    ARRAY_CELL
    TENSOR_CELL
    DICT_CELL
    SEQUENCE_CELL  # list or tuple
    NAMED_TUPLE_CELL  # or any other subclass of tuple
    OTHER_CELL

# Where it is.
cdef enum Home:
    IN_CELL  # `bits` has the number
    IN_OBJECT  # `owner` is the value, and is owned
    IN_STORE  # any but a plain array: `bits` is the address of its tag, and `owner` is its Origin
    IN_TABLE  # `bits` is the address of its first element, and `owner` is its Table

cdef struct Cell:
    uint8_t kind
    uint8_t home
    uint8_t element  # of a NumPy scalar
    int64_t bits
    PyObject* owner


@cython.final
cdef class Origin:
    cdef Source source
    cdef Cursor bounds
    cdef object buffer  # which the bounds lie in, unless that is the source's


@cython.final
cdef class Column:
    cdef Cell* cells
    cdef Py_ssize_t count
    cdef list owners  # the Origins and Tables of the cells, in common with the columns of their parts
    cdef dict origins  # by source
    cdef bint has_objects
    cdef Table table  # that of the last stored array

    cdef int set_object(self, Py_ssize_t row, obj) except -1
    cdef int set_record(self, Py_ssize_t row, Origin origin, int64_t position) except -1
    cdef int set_rarer(self, Cell* cell, Origin origin, Cursor* cursor, bint moves_on) except -1
    cdef void set_packed(self, Py_ssize_t row, const uint8_t* at, int packing) noexcept
    cdef void set_cell(self, Py_ssize_t row, const Cell* cell) noexcept
    cdef Origin origin_for(self, Source source)
    cdef object value_at(self, Py_ssize_t row)
    cdef bint has_only(self, int kind) noexcept
    cdef bint has_only_scalars(self) noexcept
    cdef list values(self)


cdef Column new_column(Py_ssize_t count, list owners)
cdef Column column_of(objects)
cdef int set_item(Column column, Py_ssize_t row, Origin origin, const LazyHeader* lazy, int64_t index) except -1
cdef void prefetch_items(
    Source source, const LazyHeader* lazy, int64_t start, int64_t step, int64_t size, Indices indices
) noexcept
cdef int fill_from_list(
    Column column, Source source, const LazyHeader* lazy, int64_t start, int64_t step, int64_t size, Indices indices
) except -1


cdef inline void hold(Column column, Cell* cell, int kind, obj) noexcept:
    cell.kind, cell.home, cell.owner, column.has_objects = kind, IN_OBJECT, <PyObject*>obj, True
    Py_XINCREF(cell.owner)


cdef inline int set_stored(Column column, Py_ssize_t row, Origin origin, Cursor* cursor, bint moves_on) except -1:
    """Put the value at the cursor in an empty cell. The cursor is left after it, or without `moves_on` anywhere."""
    cdef Cell* cell = column.cells + row
    cdef int tag = take(cursor, 1)[0]
    if INT8 <= tag <= INT64:
        cell.kind, cell.bits = INT_CELL, take_int(cursor, tag)
    elif tag == FLOAT:
        cell.kind, cell.bits = FLOAT_CELL, load_word(take(cursor, 8))
    elif tag >= SHORT_ASCII:
        hold(column, cell, TEXT_CELL, take_short_ascii(cursor, tag - SHORT_ASCII))
    elif tag == CONSTANT:
        value = constant_at(origin.source, take_count(cursor))
        hold(column, cell, TEXT_CELL if type(value) is str else OTHER_CELL, value)
    else:
        column.set_rarer(cell, origin, cursor, moves_on)
    return 0


cdef inline int set_number(Cell* cell, const uint8_t* at, const uint8_t* end) noexcept:
    """A quicker `set_stored` for an int or a float. Returns its size, or 0 if it has done nothing."""
    if end - at < 9:
        return 0
    cdef unsigned tag = at[0], unused
    if tag - INT8 <= INT64 - INT8:
        unused = 64 - (8 << (tag - INT8))
        cell.kind, cell.bits = INT_CELL, <int64_t>(load_word(at + 1) << unused) >> unused
        return 1 + (1 << (tag - INT8))
    if tag == FLOAT:
        cell.kind, cell.bits = FLOAT_CELL, load_word(at + 1)
        return 9
    return 0


cdef inline Cursor cursor_of(const Cell* cell) noexcept:
    """At the tag of a stored cell."""
    cdef Cursor cursor = (<Origin>cell.owner).bounds
    cursor.at = <const uint8_t*>cell.bits
    return cursor


cdef inline double real_of(const Cell* cell) noexcept:
    cdef double real
    memcpy(&real, &cell.bits, 8)
    return real
