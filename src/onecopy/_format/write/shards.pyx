"""Finds a list's items in another list, by identity."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t

from onecopy._format.wire.cpython cimport item_at, item_count, refcount
from onecopy._format.write.state.identity_table cimport Entry, IdentityTable

from onecopy import _thresholds

cdef Py_ssize_t SEVERAL = _thresholds.SEVERAL

cdef enum:
    NOWHERE = -1


def indices_in(list whole not None, list shard not None):
    """The index in `whole` of each item of `shard`, as 64-bit numbers. None if any has none.

    It is None too if the first item is a number, or a value that many lists have.
    """
    cdef Py_ssize_t i, count = item_count(shard)
    cdef Entry* entry
    if count == 0 or not 1 < refcount(item_at(shard, 0)) <= 4 * SEVERAL or type(shard[0]) in (int, float):
        return None
    for i in range(item_count(whole)):
        if item_at(whole, i) == item_at(shard, 0):
            break
    else:
        return None
    cdef IdentityTable places = IdentityTable()
    for i in range(count):
        places.set(<object>item_at(shard, i), <unsigned long long>NOWHERE)
    for i in range(item_count(whole) - 1, -1, -1):
        if refcount(item_at(whole, i)) > 2 and (entry := places.find(<object>item_at(whole, i))) != NULL:
            entry.value = i
    indices = PyBytes_FromStringAndSize(NULL, 8 * count)
    for i in range(count):
        (<int64_t*><char*>indices)[i] = places.find(<object>item_at(shard, i)).value
        if (<int64_t*><char*>indices)[i] == NOWHERE:
            return None
    return indices
