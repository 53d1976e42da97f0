# cython: boundscheck=False, wraparound=False
"""Columns: one value for each sample of a batch, wherever it is.

A *cell* has a number itself. It points to any other value: in a store, in a row of an array, or as an object. So a
record that was edited under exact=True is collated beside those that were never decoded.
"""

cimport cython
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport Py_INCREF, Py_XDECREF

from onecopy._format.batch.indices cimport index_within
from onecopy._format.batch.table cimport stored_table, take_row
from onecopy._format.read.array_reader cimport take_referenced
from onecopy._format.read.ledger cimport Ledger
from onecopy._format.read.reader cimport read_part
from onecopy._format.read.skip cimport skip
from onecopy._format.read.source cimport ReadState, begin_read, forget_marks
from onecopy._format.read.tracking cimport is_due_a_read, note_gather, read_record
from onecopy._format.wire.cpython cimport item_at, item_count
from onecopy._format.wire.cursor cimport seek, take_position
from onecopy._format.wire.ndarray cimport scalar_from, scalar_into
from onecopy._format.wire.packed_numbers cimport has_floats, unpack_float, unpack_int
from onecopy._format.wire.scalars cimport take_other_text
from onecopy._format.wire.tags cimport (
    AGAIN, ARRAY, BIG_INT, BYTES, DICT, LATIN1, LIST, LIVE, MARKED, NAMED_TUPLE, NONE, PACKED_LIST,
    POSITION, REDUCED, SCALAR, SHAPED_DICT, TRUE, TUPLE, UNPACKED, UTF8, WIDTH_MASK, load_position,
    prefetch,
)
from onecopy._format.wire.tensor cimport (
    LAST_SCALAR, NO_ELEMENT, element_of, element_of_scalar, is_tensor, numpy_dtype, size_of,
)

import numpy as np

from onecopy._format.batch.indices import Irregular

cdef object ndarray = np.ndarray, memmap = np.memmap, numpy_str = np.str_

cdef enum:
    CACHE_LINE = 64
    PREFETCHED = 384  # bytes of a record


@cython.final
cdef class Origin:
    """The bytes that stored cells lie in, and the source of their constants."""


@cython.final
@cython.no_gc
cdef class Column:
    """A cell for each sample. A new one's cells are empty, and each is set once."""

    def __dealloc__(self):
        cdef Py_ssize_t row
        for row in range(self.count if self.has_objects else 0):
            if self.cells[row].home == IN_OBJECT:
                Py_XDECREF(self.cells[row].owner)
        PyMem_Free(self.cells)

    cdef int set_object(self, Py_ssize_t row, obj) except -1:
        cdef Cell* cell = self.cells + row
        cdef int overflow, kind = OTHER_CELL
        cdef double real
        cls = type(obj)
        if cls is int:
            cell.kind, cell.bits = INT_CELL, PyLong_AsLongLongAndOverflow(obj, &overflow)
            if not overflow:
                return 0
            kind = HUGE_INT_CELL
        elif cls is float:
            cell.kind, real = FLOAT_CELL, PyFloat_AS_DOUBLE(obj)
            memcpy(&cell.bits, &real, 8)
            return 0
        elif cls is bool or obj is None:
            cell.kind, cell.bits = NONE_CELL if obj is None else BOOL_CELL, obj is True
            return 0
        elif cls is dict:
            kind = DICT_CELL
        elif cls is tuple or cls is list:
            kind = SEQUENCE_CELL
        elif cls is str or cls is bytes or cls is numpy_str:
            kind = TEXT_CELL
        elif cls is ndarray or cls is memmap:
            kind = ARRAY_CELL
        elif is_tensor(obj):
            kind = TENSOR_CELL
        elif isinstance(obj, tuple):
            kind = NAMED_TUPLE_CELL
        elif type(cls) is type and (element := element_of_scalar(cls)):  # another metaclass may have a hash of its own
            cell.kind, cell.element = NUMPY_SCALAR_CELL, element
            scalar_into(obj, <uint8_t*>&cell.bits)
            return 0
        hold(self, cell, kind, obj)
        return 0

    cdef int set_record(self, Py_ssize_t row, Origin origin, int64_t position) except -1:
        return set_record(self, row, origin, position)

    cdef int set_rarer(self, Cell* cell, Origin origin, Cursor* cursor, bint moves_on) except -1:
        """The rest of `set_stored`, which has just read the tag."""
        cdef const uint8_t* start = cursor.at - 1
        cdef int tag = start[0]
        if (tag == ARRAY or tag == REDUCED) and set_array(self, cell, origin, cursor):
            pass
        elif NONE <= tag <= TRUE:
            cell.kind, cell.bits = NONE_CELL if tag == NONE else BOOL_CELL, tag == TRUE
        elif LATIN1 <= tag <= UTF8:
            hold(self, cell, TEXT_CELL, take_other_text(cursor, tag))
        elif tag == LIVE:
            self.set_object(cell - self.cells, take_referenced(origin.source, cursor))
        else:
            if tag == MARKED or tag == AGAIN:
                follow(self, cell, origin, start)
            else:
                point_at(self, cell, origin, start)
            if moves_on:
                cursor.at = start
                skip(origin.source, cursor, 0)
        return 0

    cdef void set_packed(self, Py_ssize_t row, const uint8_t* at, int packing) noexcept:
        cdef Cell* cell = self.cells + row
        cdef double real
        if has_floats(packing):
            cell.kind, real = FLOAT_CELL, unpack_float(at, packing)
            memcpy(&cell.bits, &real, 8)
        else:
            cell.kind, cell.bits = INT_CELL, unpack_int(at, packing)

    cdef void set_cell(self, Py_ssize_t row, const Cell* cell) noexcept:
        """Copy a cell of another column, whose owners this one must have."""
        self.cells[row] = cell[0]
        if cell.home == IN_OBJECT:
            self.has_objects = True
            Py_XINCREF(cell.owner)

    cdef Origin origin_for(self, Source source):
        """The origin for all of a store, which this column keeps."""
        cdef Origin origin
        if self.origins is None:
            self.origins = {}
        if (origin := self.origins.get(source)) is not None:
            return origin
        if source.strict:  # its records are of other classes
            raise Irregular
        origin = self.origins[source] = Origin.__new__(Origin)
        origin.source, origin.bounds = source, source.whole
        self.owners.append(origin)
        note_gather(source)
        return origin

    cdef object value_at(self, Py_ssize_t row):
        """The value of a scalar's or an object's cell."""
        cdef Cell* cell = self.cells + row
        if cell.home == IN_OBJECT:
            return <object>cell.owner
        if cell.home != IN_CELL:
            raise Irregular
        if cell.kind == INT_CELL:
            return cell.bits
        if cell.kind == FLOAT_CELL:
            return real_of(cell)
        if cell.kind == NUMPY_SCALAR_CELL:
            return scalar_from(<uint8_t*>&cell.bits, numpy_dtype(cell.element))
        return None if cell.kind == NONE_CELL else cell.bits != 0

    cdef list values(self):
        cdef Py_ssize_t row
        cdef list values = PyList_New(self.count)
        for row in range(self.count):
            value = <object>self.cells[row].owner if self.cells[row].home == IN_OBJECT else self.value_at(row)
            Py_INCREF(value)
            PyList_SET_ITEM(values, row, value)
        return values

    cdef bint has_only(self, int kind) noexcept:
        cdef Py_ssize_t row
        for row in range(self.count):
            if self.cells[row].kind != kind:
                return False
        return True

    cdef bint has_only_scalars(self) noexcept:
        cdef Py_ssize_t row
        for row in range(self.count):
            if self.cells[row].kind > NUMPY_SCALAR_CELL:
                return False
        return True

    def scalars(self):
        """The list of its values if they are all numbers, strings or None. Otherwise None."""
        return self.values() if self.has_only_scalars() else None


cdef inline int set_record(Column column, Py_ssize_t row, Origin origin, int64_t position) except -1:
    """Set a cell to the record at this position, as this process has it."""
    cdef Cursor cursor = origin.bounds
    cdef Cell* cell = column.cells + row
    cdef Ledger ledger = origin.source.ledger
    if ledger is not None and (ledger.table.count or ledger.patch is not None):
        if (held := ledger.find(position)) is not None:
            return column.set_object(row, held)
    seek(&cursor, position)
    if row == 0 and is_due_a_read(origin.source):
        read_for_warnings(origin.source, cursor)
    if cursor.at[0] != SHAPED_DICT:
        return set_stored(column, row, origin, &cursor, False)
    cell.kind, cell.home, cell.bits, cell.owner = DICT_CELL, IN_STORE, <int64_t>cursor.at, <PyObject*>origin
    return 0


cdef int read_for_warnings(Source source, Cursor cursor) except -1:
    cdef ReadState reading
    begin_read(&reading, source)
    reading.cursor = cursor
    read_record(source, &reading)
    return 0


cdef int follow(Column column, Cell* cell, Origin origin, const uint8_t* start) except -1:
    """Set a cell from a MARKED or an AGAIN value, which under exact=True may have been edited through any record."""
    cdef Cursor cursor = origin.bounds
    cursor.at = start
    cdef int tag = take(&cursor, 1)[0]
    if tag == AGAIN:
        seek(&cursor, take_position(&cursor))
        tag = take(&cursor, 1)[0]
    if tag == MARKED:
        if origin.source.ledger is not None:
            if (held := origin.source.ledger.find(cursor.at - cursor.start - 1)) is not None:
                return column.set_object(cell - column.cells, held)
        take(&cursor, POSITION)
        tag = take(&cursor, 1)[0]
    if tag >= SHORT_ASCII or LATIN1 <= tag <= BYTES:
        return decode(column, cell, origin, start)  # which keeps a long text that many records have
    if tag == LIVE:
        return column.set_object(cell - column.cells, take_referenced(origin.source, &cursor))
    if (tag == ARRAY or tag == REDUCED) and set_array(column, cell, origin, &cursor):
        return 0
    return point_at(column, cell, origin, cursor.at - 1)


cdef inline bint set_array(Column column, Cell* cell, Origin origin, Cursor* cursor) except -1:
    """If the tag that has just been read is a plain array's or tensor's, set the cell and leave the cursor after it."""
    cdef Cursor value = cursor[0]
    cdef const uint8_t* first = NULL
    value.at -= 1
    if column.table is not None and column.table.owner is origin.source:
        first = take_row(column.table, &value)
    if first == NULL:
        if (table := stored_table(origin.source, &value, &first)) is None:
            return False
        column.table = table
        column.owners.append(table)
    cell.kind = TENSOR_CELL if column.table.are_tensors else ARRAY_CELL
    cell.home, cell.bits, cell.owner, cursor.at = IN_TABLE, <int64_t>first, <PyObject*>column.table, value.at
    if column.table.row.span <= 2 * CACHE_LINE:  # for a longer one, the wait would only come sooner
        prefetch(first)
    return True


cdef int decode(Column column, Cell* cell, Origin origin, const uint8_t* start) except -1:
    """Set a cell to a scalar that only the reader can make."""
    cdef ReadState reading
    begin_read(&reading, origin.source)
    reading.cursor = origin.bounds
    reading.cursor.at = start
    try:
        return column.set_object(cell - column.cells, read_part(origin.source, &reading))
    finally:
        forget_marks(&reading)


cdef int point_at(Column column, Cell* cell, Origin origin, const uint8_t* start) except -1:
    """Set a cell from a value that is no link, and no plain array."""
    cdef Cursor cursor = origin.bounds
    cdef int element, tag = start[0], kind = OTHER_CELL
    cursor.at = start + 1
    if tag == SHAPED_DICT or tag == DICT:
        kind = DICT_CELL
    elif tag == TUPLE or tag == LIST or tag == PACKED_LIST:
        kind = SEQUENCE_CELL
    elif tag == NAMED_TUPLE:
        kind = NAMED_TUPLE_CELL
    elif tag == BYTES or tag == BIG_INT:
        return decode(column, cell, origin, start)
    elif tag == SCALAR:
        element = element_of(constant_at(origin.source, take_count(&cursor)))
        if element != NO_ELEMENT and element <= LAST_SCALAR:
            cell.kind, cell.element = NUMPY_SCALAR_CELL, element
            cell.bits = load_word(take(&cursor, size_of(element)))
            return 0
    cell.kind, cell.home, cell.bits, cell.owner = kind, IN_STORE, <int64_t>start, <PyObject*>origin
    return 0


cdef Column new_column(Py_ssize_t count, list owners):
    cdef Column column = Column.__new__(Column)
    column.cells = <Cell*>PyMem_Calloc(count, sizeof(Cell))
    if column.cells == NULL:
        raise MemoryError()
    column.count, column.owners = count, owners
    return column


cdef Column column_of(objects):
    """The column of a list's or a tuple's items."""
    cdef Column column = new_column(item_count(objects), [])
    cdef Py_ssize_t row
    for row in range(column.count):
        if item_count(objects) != column.count:
            raise RuntimeError("list changed size during iteration")
        column.set_object(row, <object>item_at(objects, row))
    return column


cdef int set_item(Column column, Py_ssize_t row, Origin origin, const LazyHeader* lazy, int64_t index) except -1:
    """Set a cell to an item of a stored list."""
    if lazy.packing == UNPACKED:
        return set_record(column, row, origin, load_position(lazy.index + POSITION * index))
    column.set_packed(row, lazy.index + index * (lazy.packing & WIDTH_MASK), lazy.packing)
    return 0


cdef void prefetch_items(
    Source source, const LazyHeader* lazy, int64_t start, int64_t step, int64_t size, Indices indices
) noexcept:
    """Ask for the memory of these items of a slice of a stored list, all together, which hides most of the waits."""
    cdef Py_ssize_t row
    cdef int width = POSITION if lazy.packing == UNPACKED else lazy.packing & WIDTH_MASK
    cdef const uint8_t* entry
    cdef const uint8_t* index_end = lazy.index + width * lazy.count
    cdef int64_t position, end
    for row in range(indices.count):
        if 0 <= indices.items[row] < size:
            prefetch(lazy.index + width * (start + step * indices.items[row]))
    for row in range(indices.count if lazy.packing == UNPACKED else 0):
        if 0 <= indices.items[row] < size:
            entry = lazy.index + width * (start + step * indices.items[row])
            position = load_position(entry)
            end = load_position(entry + POSITION) if entry + POSITION < index_end else 0  # if the next record follows
            end = min(end, position + <int64_t>PREFETCHED) if end > position else position + CACHE_LINE
            position -= <size_t>(source.whole.start + position) % CACHE_LINE
            while position < end:
                prefetch(source.whole.start + position)
                position += CACHE_LINE


cdef int fill_from_list(
    Column column, Source source, const LazyHeader* lazy, int64_t start, int64_t step, int64_t size, Indices indices
) except -1:
    """Set every cell, from a slice of a stored list."""
    cdef Origin origin = column.origin_for(source)
    cdef Py_ssize_t row
    prefetch_items(source, lazy, start, step, size, indices)
    for row in range(column.count):
        set_item(column, row, origin, lazy, start + step * index_within(indices, row, size))
    return 0
