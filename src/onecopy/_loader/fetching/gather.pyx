# cython: boundscheck=False, wraparound=False
"""Gathers a dataset's batch without reading its samples one by one.

A proven `__getitem__` runs once, with a `Fixed` for the dataset and an `Each` for the index. Those two raise
`Irregular` at any step that could run the user's code, or that they do not know. Nothing is remembered between
batches, so a dataset may change at any time.

*Samples* are an `Each`, or the tuples, lists and dicts of those that every sample has.
"""

cimport cython
from libc.stdint cimport int64_t

from onecopy._format.batch.collate cimport collated_parts, is_claimed
from onecopy._format.batch.column cimport INT_CELL, Column, column_of, new_column
from onecopy._format.batch.indices cimport Indices, new_indices
from onecopy._format.batch.rows cimport indices_in, indices_of, rows_of
from onecopy._format.pytypes.shared_object cimport Collection
from onecopy._format.wire.tensor cimport is_tensor

from bisect import bisect_right
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType

import numpy as np
import torch.utils.data.dataset as stock_datasets

from onecopy._format.batch import stock
from onecopy._format.batch.fields import by_key, subscripted, unpacked
from onecopy._format.batch.indices import Irregular
from onecopy._format.lazy.shared_dict import SharedDict
from onecopy._format.lazy.shared_list import SharedList
from onecopy._loader.fetching.proof import proven

cdef extern from "Python.h":
    object PyObject_GenericGetAttr(object, object)

cdef enum:
    DEEPEST = 32  # datasets inside each other
    FEW_PARTS = 8
    MOST_ATTRIBUTES = 64

cdef object ndarray = np.ndarray, memmap = np.memmap, EVERY = slice(None), ABSENT = object()
cdef object plain_getattribute = object.__getattribute__
cdef list choosy_classes = stock.choosy_classes
cdef set SCALARS = {str, int, float, bool, bytes, type(None)}


cdef object own_method(str class_name, str name):
    method = vars(getattr(stock_datasets, class_name)).get(name)
    return method if stock.is_own(method, stock_datasets, name) else ABSENT


cdef object subset_item = own_method("Subset", "__getitem__"), subset_items = own_method("Subset", "__getitems__")
cdef object concat_item = own_method("ConcatDataset", "__getitem__")
cdef object tensors_item = own_method("TensorDataset", "__getitem__")


cdef object class_attribute(cls, str name):
    for base in cls.__mro__:
        if (found := base.__dict__.get(name, ABSENT)) is not ABSENT:
            return found
    return None


cdef object attribute_of(obj, str name):
    """`getattr`, unless a property or a hook would run."""
    cls = type(obj)
    if cls.__getattribute__ is not plain_getattribute:
        raise Irregular
    found = class_attribute(cls, name)
    if found is not None and type(found) is not MemberDescriptorType and hasattr(type(found), "__get__"):
        raise Irregular
    return PyObject_GenericGetAttr(obj, name)


cdef inline bint is_array(obj) except -1:
    return type(obj) is ndarray or type(obj) is memmap or is_tensor(obj)


cdef object view_of(array, tuple keys):
    """`array[keys]`, for numbers, and for keys that give a view."""
    for key in keys:
        bounds = (key.start, key.stop, key.step) if type(key) is slice else () if key is Ellipsis else None
        if type(key) is not int and (bounds is None or {type(bound) for bound in bounds} - {int, type(None)}):
            raise Irregular
    if not is_array(array) or not (is_tensor(array) or array.dtype.kind in "biufc"):
        raise Irregular
    return array[keys]


@cython.final
cdef class Fixed:
    """A value that is the same for every sample."""

    cdef object value
    cdef int depth

    def __hash__(self):
        raise Irregular

    def __getattribute__(self, str name):
        return fixed(attribute_of(self.value, name), self.depth)

    def __getitem__(self, key):
        if type(key) is Each:
            return samples_of(self.value, (<Each>key).as_indices(), self.depth + 1)
        if type(key) is tuple and key and type(key[0]) is Each:
            return rows(view_of(self.value, (EVERY, *key[1:])), (<Each>key[0]).as_indices())
        cls = type(self.value)
        if type(key) in SCALARS and (cls in (dict, list, tuple, SharedList) or cls is SharedDict and key in self.value):
            return fixed(self.value[key], self.depth)
        return fixed(view_of(self.value, key if type(key) is tuple else (key,)), self.depth)

    def __iter__(self):
        if type(self.value) is not tuple and type(self.value) is not list:
            raise Irregular
        return iter([fixed(item, self.depth) for item in self.value])


cdef object fixed(value, int depth):
    if type(type(value)) is type and type(value) in SCALARS:  # the code can do no harm with these, and needs real keys
        return value
    cdef Fixed stand_in = Fixed.__new__(Fixed)
    stand_in.value, stand_in.depth = value, depth
    return stand_in


@cython.final
cdef class Each:
    """A value for each sample: the index itself, the rows of an array at some indices, or any other column."""

    cdef Column column  # None for the index
    cdef Indices indices
    cdef object array

    def __hash__(self):
        raise Irregular

    cdef Indices as_indices(self):
        return self.indices if self.column is None else indices_in(self.column)

    cdef Column as_column(self):
        cdef Py_ssize_t row
        if self.column is not None:
            return self.column
        if not self.indices.are_ints:
            raise Irregular
        cdef Column column = new_column(self.indices.count, [])
        for row in range(column.count):
            column.cells[row].kind, column.cells[row].bits = INT_CELL, self.indices.items[row]
        return column

    def __getattribute__(self, name):
        raise Irregular

    def __getitem__(self, key):
        if self.array is not None:
            return rows(view_of(self.array, (EVERY, *key) if type(key) is tuple else (EVERY, key)), self.indices)
        if type(key) not in SCALARS:
            raise Irregular
        return each(subscripted(self.as_column(), key))

    def __iter__(self):
        return map(each, unpacked(self.as_column()))


cpdef Each each(Column column):
    cdef Each stand_in = Each.__new__(Each)
    stand_in.column = column
    return stand_in


cdef Each rows(container, Indices indices):
    cdef Each stand_in = each(rows_of(container, indices))
    if is_array(container):
        stand_in.array, stand_in.indices = container, indices
    return stand_in


cdef object samples_of(dataset, Indices indices, int depth):
    """`dataset[i]` for each index."""
    cdef Each index
    cls = type(dataset)
    if isinstance(dataset, Collection) or cls in (list, tuple, dict, range) or is_array(dataset):
        return rows(dataset, indices)
    method = class_attribute(cls, "__getitem__")
    if depth > DEEPEST or type(method) is not FunctionType:
        raise Irregular
    if method is tensors_item:
        tensors = attribute_of(dataset, "tensors")
        if type(tensors) not in (tuple, list):
            raise Irregular
        return tuple([samples_of(tensor, indices, depth + 1) for tensor in tensors])
    if method is subset_item:
        inner = indices_in(rows_of(attribute_of(dataset, "indices"), indices))
        return samples_of(attribute_of(dataset, "dataset"), inner, depth + 1)
    if method is concat_item:
        return samples_of_parts(dataset, indices, depth + 1)
    if (function := proven(method.__code__)) is None:
        raise Irregular
    index = each(None)
    index.indices = indices
    return as_samples(function(fixed(dataset, depth), index), indices.count)


cdef object as_samples(result, Py_ssize_t count):
    """What a `__getitem__` has returned, with a column for each value that is the same for every sample."""
    if type(result) is Each:
        return result
    if type(result) is dict:
        return {key: as_samples(part, count) for key, part in (<dict>result).items()}
    if type(result) is tuple or type(result) is list:
        return type(result)([as_samples(part, count) for part in result])
    return each(column_of([(<Fixed>result).value if type(result) is Fixed else result] * count))


cdef object samples_of_parts(dataset, Indices indices, int depth):
    """Those of a ConcatDataset."""
    cdef Py_ssize_t row, at
    cdef int64_t start, index
    cdef Indices inner
    cdef list picked = None
    datasets, ends = attribute_of(dataset, "datasets"), attribute_of(dataset, "cumulative_sizes")
    if type(datasets) not in (list, tuple) or type(ends) not in (list, SharedList):
        raise Irregular
    by_part = {}
    for row in range(indices.count):
        if (index := indices.items[row]) < 0:
            raise Irregular
        by_part.setdefault(bisect_right(ends, index), []).append(row)
    if len(by_part) > max(FEW_PARTS, indices.count // 2):  # a part costs as much as a few samples
        raise Irregular
    parts = []
    for number, picked in by_part.items():
        inner, start = new_indices(len(picked)), ends[number - 1] if number else 0
        inner.are_ints = indices.are_ints
        for at in range(inner.count):
            inner.items[at] = indices.items[<Py_ssize_t>picked[at]] - start
        parts.append(samples_of(datasets[number], inner, depth))
    return parts[0] if len(parts) == 1 else interleaved(parts, list(by_part.values()), indices.count)


cdef object interleaved(list parts, list picks, Py_ssize_t count):
    """The samples that several datasets have given, each dataset's in the rows that `picks` has for it."""
    cdef Column whole, column
    cdef Py_ssize_t at
    kinds = {type(part) for part in parts} - {Each}
    if not kinds:
        whole = new_column(count, [])
        for part, picked in zip(parts, picks):
            column = (<Each>part).as_column()
            whole.owners += column.owners
            for at in range(column.count):
                whole.set_cell(picked[at], column.cells + at)
        return each(whole)
    if kinds == {dict}:
        parts = [part if type(part) is dict else split_dicts(<Each>part) for part in parts]
        if any([list(part) != list(parts[0]) for part in parts]):
            raise Irregular
        return {key: interleaved([part[key] for part in parts], picks, count) for key in parts[0]}
    if dict in kinds:
        raise Irregular
    items = [interleaved(list(same), picks, count) for same in zip(*parts, strict=True)]
    return tuple(items) if all([type(part) is tuple for part in parts]) else items  # only a tuple may be an index


cdef dict split_dicts(Each samples):
    return {key: each(column) for key, column in by_key(samples.as_column()).items()}


cdef object as_columns(samples):
    if type(samples) is Each:
        return (<Each>samples).as_column()
    if type(samples) is dict:
        return {key: as_columns(part) for key, part in (<dict>samples).items()}
    return [as_columns(part) for part in samples]


cdef object fetched(dataset, Indices indices):
    """The samples that a loader would fetch, which asks for `__getitems__` first. A Subset passes that question on."""
    inner = dataset
    for _ in range(DEEPEST):
        if (method := getattr(inner, "__getitems__", None)) is None:
            return samples_of(dataset, indices, 0)
        is_subset = getattr(method, "__func__", None) is subset_items and method.__self__ is inner
        if not is_subset or class_attribute(type(inner), "__getitem__") is not subset_item:
            break
        inner = attribute_of(inner, "dataset")
    raise Irregular


def gather(dataset, given):
    """The batch that a loader would make for these indices. Any error means only that it has to read them instead."""
    cdef Indices indices = indices_of(given)
    columns = as_columns(fetched(dataset, indices))
    if choosy_classes and is_claimed(dataset[indices.items[0]], 0):
        raise Irregular
    return collated_parts(columns)


def column_of_dataset(dataset, given):
    """`dataset[i]` for each of these indices as one column, or any error."""
    return (<Each?>samples_of(dataset, indices_of(given), 0)).as_column()


def prefetch_records(dataset, Indices indices not None):
    """Have the processor fetch the records at these indices from the dataset's own lists, in case they are read."""
    if type(class_attribute(type(dataset), "__dict__")) is not GetSetDescriptorType:
        return
    attributes = PyObject_GenericGetAttr(dataset, "__dict__")
    for value in list(attributes.values()) if len(attributes) <= MOST_ATTRIBUTES else ():
        if type(value) is SharedList:
            value._prefetch(indices)
