"""An order for a set's members that is the same in every process, so that equal sets have equal bytes."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t
from libc.stdlib cimport qsort

from onecopy._format.wire.cpython cimport item_at
from onecopy._format.wire.key_hash cimport stable_hash

cdef extern from "Python.h":
    void set_item "PyList_SET_ITEM"(object, Py_ssize_t, PyObject*)

cdef struct Keyed:
    uint64_t hash
    PyObject* member
    PyObject* companion


cdef int by_hash(const void* left, const void* right) noexcept nogil:
    return <int>((<Keyed*>left).hash > (<Keyed*>right).hash) - <int>((<Keyed*>left).hash < (<Keyed*>right).hash)


cdef inline bint is_number(obj) noexcept:
    return type(obj) is int or type(obj) is float


cdef bint are_numbers(list members) except -1:
    """Whether they are all numbers or tuples of numbers, whose hashes do not depend on the process."""
    for member in members:
        if type(member) is tuple:
            for part in <tuple>member:
                if not is_number(part):
                    return False
        elif not is_number(member):
            return False
    return True


cdef bint sort_members(list members, list companions, Py_ssize_t start) except -1:
    """Sort the members by their stable hashes, and with them the items of `companions` from `start` on.

    Returns False, and leaves both, if the set's own order is the same in every process.
    """
    cdef Py_ssize_t i, count = len(members)
    if are_numbers(members):
        return False
    cdef Keyed* keyed = <Keyed*>PyMem_Malloc(count * sizeof(Keyed))
    if keyed == NULL:
        raise MemoryError()
    try:
        for i in range(count):
            keyed[i] = Keyed(stable_hash(members[i]), item_at(members, i), item_at(companions, start + i))
        qsort(keyed, count, sizeof(Keyed), by_hash)
        for i in range(count):  # the lists keep their references, in another order
            set_item(members, i, keyed[i].member)
            set_item(companions, start + i, keyed[i].companion)
        return True
    finally:
        PyMem_Free(keyed)
