# cython: boundscheck=False, wraparound=False
"""Collates columns into the batch that torch's `default_collate` makes of their samples.

It does only what is regular: columns of one kind of value, which torch would treat by its own rules. The samples of a
`__getitem__` are objects, so each other column goes to torch. A *gathered* column may have no objects to give to
torch, and must not run the user's code, so there `Irregular` ends the attempt.
"""

from cpython.object cimport PyObject_IsInstance
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy

from onecopy._format.batch.arrays cimport new_output, stacked
from onecopy._format.batch.column cimport (
    ARRAY_CELL, BOOL_CELL, DICT_CELL, FLOAT_CELL, INT_CELL, NAMED_TUPLE_CELL, NONE_CELL, NUMPY_SCALAR_CELL,
    SEQUENCE_CELL, TENSOR_CELL, TEXT_CELL, Cell, Column, column_of, real_of,
)
from onecopy._format.batch.fields cimport Fields, class_at, fields_of
from onecopy._format.batch.indices cimport Indices
from onecopy._format.batch.rows cimport indices_of, rows_of
from onecopy._format.wire.stack_guard cimport stack_is_low
from onecopy._format.wire.tensor cimport BOOL_ELEMENT, FLOAT64_ELEMENT, INT64_ELEMENT, size_of

from onecopy._format.batch import stock
from onecopy._format.batch.indices import Irregular

cdef object has_stock_rules = stock.has_stock_rules
cdef list choosy_classes = stock.choosy_classes

cdef enum:
    DEEPEST = 64  # levels of containers

cdef int64_t LARGEST_EXACT = <int64_t>1 << 53  # of the ints that are floats too


cdef object collated(Column column, bint is_gathered, bint is_in_sequence, int depth):
    """torch gives a sequence's parts to their function as tuples, and strings come back as they were given."""
    cdef int kind = column.cells.kind
    batch = None
    if BOOL_CELL <= kind <= NUMPY_SCALAR_CELL:
        batch = numbers(column)
    elif kind == ARRAY_CELL or kind == TENSOR_CELL:
        batch = stacked(column, not is_gathered) if column.has_only(kind) else None
    elif depth < DEEPEST and not stack_is_low(depth):
        if kind == DICT_CELL and column.has_only(kind):
            return collated_dicts(fields_of(column), is_gathered, depth + 1)
        if (kind == SEQUENCE_CELL or kind == NAMED_TUPLE_CELL) and column.has_only(kind):
            batch = collated_sequences(column, is_gathered, depth + 1)
    if batch is not None:
        return batch
    if is_gathered and (kind == NONE_CELL or not column.has_only_scalars()):
        raise Irregular
    samples = tuple(column.values()) if is_in_sequence else column.values()
    return samples if kind == TEXT_CELL else stock.collate(samples)


cdef object numbers(Column column):
    """The tensor of a column of numbers, or None if torch has to choose its dtype or to convert them."""
    cdef Cell* cells = column.cells
    cdef Py_ssize_t row, count = column.count
    cdef int kind = cells.kind, element, differences = 0
    cdef uint8_t* data
    for row in range(count):
        differences |= (cells[row].kind ^ kind) | (cells[row].element ^ cells.element)
    for row in range(count if differences else 0):
        if kind != FLOAT_CELL or not is_exact_float(cells + row):
            return None
    if kind == NUMPY_SCALAR_CELL:
        element = cells.element
    else:
        element = BOOL_ELEMENT if kind == BOOL_CELL else INT64_ELEMENT if kind == INT_CELL else FLOAT64_ELEMENT
    output = new_output(element, (count,), &data)
    cdef int size = size_of(element)
    if differences:
        for row in range(count):
            (<double*>data)[row] = real_of(cells + row) if cells[row].kind == FLOAT_CELL else <double>cells[row].bits
    elif size == 8:
        for row in range(count):
            (<int64_t*>data)[row] = cells[row].bits
    elif size == 4:
        for row in range(count):
            (<int32_t*>data)[row] = <int32_t>cells[row].bits
    else:
        for row in range(count):
            memcpy(data + size * row, &cells[row].bits, size)
    return output


cdef inline bint is_exact_float(const Cell* cell) noexcept:
    return cell.kind == FLOAT_CELL or (cell.kind == INT_CELL and -LARGEST_EXACT < cell.bits < LARGEST_EXACT)


cdef dict collated_dicts(Fields fields, bint is_gathered, int depth):
    cdef list keys = fields.keys_of(0)
    cdef Py_ssize_t number
    cdef dict batch = {}
    for number, key in enumerate(keys):
        batch[key] = collated(fields.value_for(key, number == len(keys) - 1), is_gathered, False, depth)
    return batch


cdef object collated_sequences(Column column, bint is_gathered, int depth):
    cdef Py_ssize_t row, number
    cls = class_at(column, 0) if column.cells.kind == NAMED_TUPLE_CELL else None
    if cls is not None:
        for row in range(1, column.count):
            if class_at(column, row) is not cls:
                return None
        if not stock.is_plain_named_tuple(cls):
            return None
    cdef Fields fields = fields_of(column)
    cdef Py_ssize_t length = fields.common_length()
    if length < 0:
        return None
    parts = [
        collated(fields.item_at(number, number == length - 1), is_gathered, True, depth) for number in range(length)
    ]
    return parts if cls is None else cls(*parts)


cdef object collated_parts(parts):
    """The batch of a gathered column, or of the tuples, lists and dicts of columns that stand for each sample's."""
    return collated_part(parts, False)


cdef object collated_part(part, bint is_in_sequence):
    if type(part) is dict:
        return {key: collated_part(each, False) for key, each in (<dict>part).items()}
    if type(part) is Column:
        return collated(<Column>part, True, is_in_sequence, 0)
    return [collated_part(each, True) for each in part]


cdef bint is_claimed(sample, int depth) except -1:
    """Whether one of `choosy_classes` takes a container in a batch's first sample, the one that torch asks about."""
    if type(sample) is not dict and type(sample) is not list and not isinstance(sample, tuple):
        return False
    if depth > DEEPEST or stack_is_low(depth):
        return True
    for cls in choosy_classes:
        if PyObject_IsInstance(sample, cls):
            return True
    for part in sample.values() if type(sample) is dict else sample:
        if is_claimed(part, depth + 1):
            return True
    return False


def collate(samples):
    """`default_collate(samples)`."""
    cdef Column column
    if type(samples) is list and len(<list>samples) and has_stock_rules():
        column = column_of(samples)
        if column.cells.kind != TEXT_CELL and not (choosy_classes and is_claimed(samples[0], 0)):
            return collated(column, False, False, 0)
    return stock.collate(samples)


def batch_of(collection, given):
    """`default_collate([collection[i] for i in given])`."""
    cdef Indices indices
    if not hasattr(given, "__len__"):
        given = list(given)
    if has_stock_rules():
        try:
            indices = indices_of(given)
            if not (choosy_classes and is_claimed(collection[indices.items[0]], 0)):
                return collated(rows_of(collection, indices), True, False, 0)
        except Exception:
            pass  # reading them one by one gives the batch, or the error as torch has it
    return collate([collection[index] for index in given])
