cimport cython
from cpython.dict cimport PyDict_Next
from cpython.ref cimport PyObject

from onecopy._format.wire.cpython cimport item_at, item_count

cdef enum:
    SHORT_TUPLE = 8

# A growing array of pointers. It starts as all zeros, and its user frees `items` with PyMem_Free.
cdef struct Pointers:
    PyObject** items
    Py_ssize_t size
    Py_ssize_t capacity


@cython.final
cdef class Traits:
    cdef readonly int mutability
    cdef readonly int storage
    cdef readonly object base
    cdef readonly object state_of
    cdef object covers
    cdef bint has_dict
    cdef tuple slot_offsets


cpdef Traits traits_of(obj)
cdef int grow(Pointers* pointers, Py_ssize_t more) except -1
cdef int push_parts(Pointers* pointers, obj, Traits traits) except -1
cdef Py_ssize_t count_referents(obj) except -1
cdef int push_referents(Pointers* pointers, obj) except -1


cdef inline int reserve(Pointers* pointers, Py_ssize_t more) except -1:
    return grow(pointers, more) if pointers.size + more > pointers.capacity else 0


cdef inline int push(Pointers* pointers, PyObject* pointer) except -1:
    reserve(pointers, 1)
    pointers.items[pointers.size] = pointer
    pointers.size += 1
    return 0


cdef inline bint is_scalar(PyObject* obj) noexcept:
    """A quick test for the commonest immutable values."""
    return type(<object>obj) is str or type(<object>obj) is float or type(<object>obj) is int or <object>obj is None


cdef inline PyObject* first_of(container) noexcept:
    """The first item of a list or a tuple, or the first value of a dict. NULL if there is none."""
    cdef Py_ssize_t at = 0
    cdef PyObject* first = NULL
    if isinstance(container, dict):
        PyDict_Next(container, &at, NULL, &first)
    elif (isinstance(container, list) or isinstance(container, tuple)) and item_count(container):
        first = item_at(container, 0)
    return first


cdef inline bint is_flat_tuple(PyObject* obj) noexcept:
    """Whether it is a short tuple of scalars, which is no more than its value."""
    cdef Py_ssize_t i
    if type(<object>obj) is not tuple or item_count(<object>obj) > SHORT_TUPLE:
        return False
    for i in range(item_count(<object>obj)):
        if not is_scalar(item_at(<object>obj, i)):
            return False
    return True
