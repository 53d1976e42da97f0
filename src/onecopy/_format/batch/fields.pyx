# cython: boundscheck=False, wraparound=False
"""Splits a column of containers into the columns of their parts."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject_GetItem
from cpython.tuple cimport PyTuple_GET_ITEM

from onecopy._format.batch.column cimport (
    DICT_CELL, IN_OBJECT, IN_STORE, NUMPY_SCALAR_CELL, SEQUENCE_CELL, Cell, Origin, cursor_of,
    new_column, set_number, set_stored,
)
from onecopy._format.read.constants cimport constant_at, keys_at
from onecopy._format.read.skip cimport skip
from onecopy._format.wire.cpython cimport item_at, item_count
from onecopy._format.wire.cursor cimport Cursor, take, take_count, take_length
from onecopy._format.wire.packed_numbers cimport packed_width
from onecopy._format.wire.tags cimport (
    BY_NEW, CONSTANT, HAS_ITEMS, HAS_PAIRS, NAMED_TUPLE, PACKED_LIST, REDUCED, SHAPED_DICT, STATE_FOR_SETTER, UNPACKED,
    WIDTH_MASK,
)

from onecopy._format.batch.indices import Irregular

cdef enum:
    MOST_PASSES = 4  # over each dict, on average, in search of keys that are in another order


@cython.final
@cython.no_gc
cdef class Fields:
    """The parts of a column of dicts, or of sequences. They are quickest to ask for in the order that they lie in.

    With `is_last`, no other part may be asked for afterwards.
    """

    def __dealloc__(self):
        PyMem_Free(self.walks)

    cdef list keys_of(self, Py_ssize_t row):
        cdef Cell* cell = self.whole.cells + row
        cdef Walk* walk = self.walks + row
        if cell.home == IN_OBJECT or walk.keys != NULL:
            return list(<object>(cell.owner if cell.home == IN_OBJECT else walk.keys))
        cdef Cursor cursor = cursor_of(cell)
        cursor.at, keys = walk.first, []
        for _ in range(walk.count):
            keys.append(take_key(<Origin>cell.owner, &cursor))
            skip((<Origin>cell.owner).source, &cursor, 0)
        return keys

    cdef Column value_for(self, key, bint is_last):
        """Each dict's value for this key. Raises KeyError if one has none."""
        cdef Column part = new_column(self.whole.count, self.whole.owners)
        cdef Cell* cell = self.whole.cells
        cdef Walk* walk = self.walks
        cdef Cell* target = part.cells
        cdef Cursor cursor
        cdef Py_ssize_t row
        cdef int size
        for row in range(part.count):
            if cell.home == IN_OBJECT:
                part.set_object(row, PyObject_GetItem(<object>cell.owner, key))
            else:
                if walk.keys == NULL or walk.number == walk.count or key_at(walk) != <PyObject*>key:
                    self.detours += search(cell, walk, key)
                    if self.detours > MOST_PASSES * part.count * walk.count:  # decoding the dicts is quicker
                        raise Irregular
                walk.number += 1
                if size := set_number(target + row, walk.at, walk.end):
                    walk.at += size
                else:
                    cursor = cursor_of(cell)
                    cursor.at = walk.at
                    set_stored(part, row, <Origin>cell.owner, &cursor, not is_last)
                    walk.at = cursor.at
            cell, walk = cell + 1, walk + 1
        return part

    cdef Py_ssize_t length_of(self, Py_ssize_t row) noexcept:
        cdef Cell* cell = self.whole.cells + row
        return item_count(<object>cell.owner) if cell.home == IN_OBJECT else self.walks[row].count

    cdef Py_ssize_t common_length(self) noexcept:
        """The length of all the sequences, or -1 if they differ."""
        cdef Py_ssize_t row, length = self.length_of(0)
        for row in range(1, self.whole.count):
            if self.length_of(row) != length:
                return -1
        return length

    cdef Column item_at(self, Py_ssize_t number, bint is_last):
        """Each sequence's item with this number, which may count from the end."""
        cdef Column part = new_column(self.whole.count, self.whole.owners)
        cdef Cell* cell
        cdef Walk* walk
        cdef Cursor cursor
        cdef Py_ssize_t row, wanted, length, skipped
        for row in range(part.count):
            cell, walk, length = self.whole.cells + row, self.walks + row, self.length_of(row)
            wanted = number if number >= 0 else number + length
            if not 0 <= wanted < length:
                raise IndexError("list index out of range")
            if cell.home == IN_OBJECT:
                part.set_object(row, <object>item_at(<object>cell.owner, wanted))
            elif walk.packing != UNPACKED:
                part.set_packed(row, walk.first + wanted * (walk.packing & WIDTH_MASK), walk.packing)
            else:
                cursor = cursor_of(cell)
                cursor.at = walk.at if walk.number <= wanted else walk.first
                for skipped in range(walk.number if walk.number <= wanted else 0, wanted):
                    skip((<Origin>cell.owner).source, &cursor, 0)
                set_stored(part, row, <Origin>cell.owner, &cursor, not is_last)
                walk.at, walk.number = cursor.at, wanted + 1
        return part


cdef object take_key(Origin origin, Cursor* cursor):
    cdef Column key = new_column(1, [])
    set_stored(key, 0, origin, cursor, True)
    if key.cells.kind > NUMPY_SCALAR_CELL:
        raise Irregular
    return key.value_at(0)


cdef inline PyObject* key_at(const Walk* walk) noexcept:
    return PyTuple_GET_ITEM(<object>walk.keys, walk.number)


cdef int64_t search(const Cell* cell, Walk* walk, key) except -1:
    """Move on to the value of `key`, round the dict's end if need be. Returns how many entries that passes over."""
    cdef Cursor cursor = cursor_of(cell)
    cdef int64_t tried
    cursor.at = walk.at
    for tried in range(walk.count):
        if walk.number == walk.count:
            walk.number, cursor.at = 0, walk.first
        if (take_key(<Origin>cell.owner, &cursor) if walk.keys == NULL else <object>key_at(walk)) == key:
            walk.at = cursor.at
            return tried
        skip((<Origin>cell.owner).source, &cursor, 0)
        walk.number += 1
    raise KeyError(key)


cdef Fields fields_of(Column whole):
    """Its cells must all be dicts, or all be sequences and named tuples."""
    cdef Fields fields = Fields.__new__(Fields)
    cdef Cell* cell
    cdef Walk* walk
    cdef Cursor cursor
    cdef Py_ssize_t row
    cdef int tag
    cdef int64_t shape, recent_shape = -1
    cdef PyObject* recent_origin = NULL
    cdef tuple keys = None
    fields.whole, fields.walks = whole, <Walk*>PyMem_Malloc(whole.count * sizeof(Walk))
    if fields.walks == NULL:
        raise MemoryError()
    for row in range(whole.count):
        cell, walk = whole.cells + row, fields.walks + row
        if cell.home != IN_STORE:
            continue
        cursor = cursor_of(cell)
        tag, walk.keys, walk.packing, walk.number = take(&cursor, 1)[0], NULL, UNPACKED, 0
        if tag == SHAPED_DICT:
            shape = take_count(&cursor)
            if shape != recent_shape or cell.owner != recent_origin:
                keys, recent_shape, recent_origin = keys_at((<Origin>cell.owner).source, shape), shape, cell.owner
                whole.owners.append(keys)  # another thread may replace a constant that both have just decoded
            walk.keys, walk.count = <PyObject*>keys, len(keys)
        else:
            if tag == NAMED_TUPLE:
                take_count(&cursor)
            walk.count = take_length(&cursor)
            if tag == PACKED_LIST:
                walk.packing = take(&cursor, 1)[0]
        walk.first, walk.at, walk.end = cursor.at, cursor.at, cursor.end
        if walk.packing != UNPACKED:
            take(&cursor, walk.count * packed_width(&cursor, walk.packing))
        elif tag == PACKED_LIST:
            raise Irregular
    return fields


cdef object class_at(Column column, Py_ssize_t row):
    """The class of a named tuple's cell."""
    cdef Cell* cell = column.cells + row
    if cell.home == IN_OBJECT:
        return type(<object>cell.owner)
    cdef Cursor cursor = cursor_of(cell)
    take(&cursor, 1)
    return constant_at((<Origin>cell.owner).source, take_count(&cursor))


def subscripted(Column column not None, key):
    """`sample[key]` for each sample."""
    if column.has_only(DICT_CELL):
        return fields_of(column).value_for(key, True)
    if column.has_only(SEQUENCE_CELL) and type(key) is int:
        return fields_of(column).item_at(key, True)
    raise Irregular


def unpacked(Column column not None):
    """The columns of the items, if the samples are sequences of one length."""
    if not column.has_only(SEQUENCE_CELL):
        raise Irregular
    cdef Fields fields = fields_of(column)
    cdef Py_ssize_t number, length = fields.common_length()
    if length < 0:
        raise Irregular
    return [fields.item_at(number, False) for number in range(length)]


def by_key(Column column not None):
    """A dict of columns, if the samples are dicts with the same keys in the same order."""
    if not column.count or not column.has_only(DICT_CELL):
        raise Irregular
    cdef Fields fields = fields_of(column)
    cdef Py_ssize_t row
    cdef list keys = fields.keys_of(0)
    cdef PyObject* shape = fields.walks.keys if column.cells.home == IN_STORE else NULL
    for row in range(1, column.count):
        has_that_shape = shape != NULL and column.cells[row].home == IN_STORE and fields.walks[row].keys == shape
        if not has_that_shape and fields.keys_of(row) != keys:
            raise Irregular
    return {key: fields.value_for(key, False) for key in keys}


def states(Column column not None, cls):
    """The `__dict__` of each sample, which must be an instance of this very class."""
    cdef Column part = new_column(column.count, column.owners)
    cdef Cell* cell
    cdef Cursor cursor
    cdef Py_ssize_t row
    for row in range(column.count):
        cell = column.cells + row
        if cell.home == IN_OBJECT and type(<object>cell.owner) is cls:
            part.set_object(row, vars(<object>cell.owner))
            continue
        if cell.home != IN_STORE:
            raise Irregular
        cursor, source = cursor_of(cell), (<Origin>cell.owner).source
        # It must be made by `cls.__new__(cls)`, with nothing between that and its state.
        if take(&cursor, 1)[0] != REDUCED:
            raise Irregular
        flags = take_count(&cursor)
        if flags == BY_NEW or flags & (BY_NEW | HAS_ITEMS | HAS_PAIRS | STATE_FOR_SETTER) != BY_NEW:
            raise Irregular
        if take(&cursor, 1)[0] != CONSTANT or constant_at(source, take_count(&cursor)) is not cls:
            raise Irregular
        if take_count(&cursor):
            raise Irregular
        set_stored(part, row, <Origin>cell.owner, &cursor, False)
    return part
