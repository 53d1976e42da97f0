"""An order for a set's members that is the same in every process, so that equal sets have equal bytes."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uint64_t
from libc.stdlib cimport qsort

from onecopy._format.wire.key_hash cimport stable_hash

cdef struct Keyed:
    uint64_t hash
    Py_ssize_t index


cdef int by_hash(const void* left, const void* right) noexcept nogil:
    if (<Keyed*>left).hash != (<Keyed*>right).hash:
        return -1 if (<Keyed*>left).hash < (<Keyed*>right).hash else 1
    return -1 if (<Keyed*>left).index < (<Keyed*>right).index else 1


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


cdef list common_order(list members):
    """The members' indices, by their stable hashes. None if the set's own order is the same in every process."""
    cdef Py_ssize_t i, count = len(members)
    if are_numbers(members):
        return None
    cdef Keyed* keyed = <Keyed*>PyMem_Malloc(count * sizeof(Keyed))
    if keyed == NULL:
        raise MemoryError()
    try:
        for i in range(count):
            keyed[i] = Keyed(stable_hash(members[i]), i)
        qsort(keyed, count, sizeof(Keyed), by_hash)
        return [keyed[i].index for i in range(count)]
    finally:
        PyMem_Free(keyed)
