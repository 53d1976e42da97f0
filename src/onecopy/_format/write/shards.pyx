"""Finds a collection's values in another, by identity."""

from cpython.dict cimport PyDict_Next
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from onecopy._format.wire.cpython cimport item_at, item_count, refcount
from onecopy._format.write.state.identity_table cimport Entry, IdentityTable

from onecopy import _thresholds

cdef Py_ssize_t SEVERAL = _thresholds.SEVERAL

cdef enum:
    NOWHERE = -1


cdef class Values:
    """The items of a list or a tuple, or the values of a dict, borrowed. No Python code may run meanwhile."""

    cdef object collection
    cdef Py_ssize_t at

    def __cinit__(self, collection):
        if type(collection) is not list and type(collection) is not tuple and type(collection) is not dict:
            raise TypeError("This is no plain collection.")
        self.collection = collection

    cdef PyObject* next(self) noexcept:
        """NULL after the last."""
        cdef PyObject* value = NULL
        if type(self.collection) is dict:
            PyDict_Next(self.collection, &self.at, NULL, &value)
            return value
        self.at += 1
        return item_at(self.collection, self.at - 1) if self.at <= item_count(self.collection) else NULL


def indices_in(whole, shard):
    """The index among the values of `whole` of each value of `shard`, as 64-bit numbers. None if any has none.

    It is None too if the first is a number, or a value that many collections have.
    """
    cdef Values wanted = Values(shard), given = Values(whole)
    cdef PyObject* first = wanted.next()
    cdef PyObject* value
    cdef Entry* entry
    cdef int64_t index = 0
    if first == NULL or not 1 < refcount(first) <= 4 * SEVERAL or type(<object>first) in (int, float):
        return None
    while (value := given.next()) != first:
        if value == NULL:
            return None
    cdef IdentityTable places = IdentityTable()
    cdef bytearray indices = bytearray()
    wanted.at = given.at = 0
    while (value := wanted.next()) != NULL:
        places.set(<object>value, <uint64_t>NOWHERE)
    while (value := given.next()) != NULL:
        if refcount(value) > 2 and (entry := places.find(<object>value)) != NULL:
            entry.value = index
        index += 1
    wanted.at = 0
    while (value := wanted.next()) != NULL:
        if (entry := places.find(<object>value)) == NULL or <int64_t>entry.value == NOWHERE:
            return None
        indices += (<char*>&entry.value)[:8]
    return bytes(indices)
