"""Searches the program's objects for those that refer to given ones."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free
from cpython.ref cimport PyObject

from onecopy._format.wire.cpython cimport refcount
from onecopy._format.wire.parts cimport Pointers, is_flat_tuple, is_scalar, push, push_referents
from onecopy._format.write.state.identity_table cimport IdentityTable

import sys
from array import array
from types import FrameType, FunctionType, ModuleType
from typing import NamedTuple

from numpy import ndarray

cdef extern from *:
    """
    #include <frameobject.h>
    #if PY_VERSION_HEX < 0x030D0000
    #define onecopy_write_back(frame) PyFrame_LocalsToFast((PyFrameObject*)(frame), 0)
    #else
    #define onecopy_write_back(frame) ((void)0)
    #endif
    """
    void locals_to_fast "onecopy_write_back"(object)
    bint PyType_IsSubtype(void*, void*)

cdef object array_type = ndarray, base_of = ndarray.base.__get__


class Found(NamedTuple):
    """An object, one that refers to it, and one that refers to that. A start has None for these."""

    value: object
    parent: object
    grandparent: object


def write_back(frame):
    """Give a running function the values that were put in its `f_locals`, which before Python 3.13 is a copy."""
    if type(frame) is not FrameType:
        raise TypeError("This is no frame.")
    locals_to_fast(frame)


cdef inline bint is_a(PyObject* obj, cls) noexcept:
    return PyType_IsSubtype(obj.ob_type, <void*>cls)


def search(list starts not None, set wanted not None, set closed not None, bint with_arrays, Py_ssize_t limit):
    """Walk from `starts`, nearest first, but not into the `closed` objects. Objects are given by id.

    Returns a `Found` for each reference to a `wanted` object, and one for each array or buffer if `with_arrays`. With a
    `limit` above zero it looks at so many references only, and at nothing in modules, classes and functions.
    """
    cdef IdentityTable seen = IdentityTable()
    cdef Pointers parts = Pointers(NULL, 0, 0)
    cdef Py_ssize_t i, at, looked_at = 0
    cdef PyObject* part
    cdef list found = [], arrays = [], level = [], below  # a level has each object, and then its parent
    tensor_type = getattr(sys.modules.get("torch"), "Tensor", array_type)
    for start in starts:
        if id(start) not in closed and seen.find(start) == NULL:
            seen.set(start, 0)
            level += (start, None)
            if with_arrays and is_array(<PyObject*>start, tensor_type):
                arrays.append(Found(start, None, None))
    try:
        while level and not 0 < limit < looked_at:
            below = []
            for at in range(0, len(level), 2):
                PyErr_CheckSignals()
                obj, parent = level[at], level[at + 1]
                if limit > 0 and (looked_at > limit or isinstance(obj, (type, ModuleType, FunctionType))):
                    continue
                parts.size = 0
                push_referents(&parts, obj)
                if is_a(<PyObject*>obj, array_type):
                    push_array_parts(&parts, obj, tensor_type)
                looked_at += parts.size
                # Python code may run below, so the parts are owned first.
                owned, aliases = [], bytearray(parts.size)
                for i in range(parts.size):
                    part = parts.items[i]
                    if not is_scalar(part) and not is_flat_tuple(part):
                        aliases[len(owned)] = refcount(part) > 1
                        owned.append(<object>part)
                for i in range(len(owned)):
                    value = owned[i]
                    key = <size_t><PyObject*>value
                    if key in wanted:
                        found.append(Found(value, obj, parent))
                    if key in closed or (aliases[i] and seen.find(value) != NULL):
                        continue
                    if aliases[i]:
                        seen.set(value, 0)
                    below += (value, obj)
                    if with_arrays and is_array(<PyObject*>value, tensor_type):
                        arrays.append(Found(value, obj, parent))
            level = below
    finally:
        PyMem_Free(parts.items)
    return found, arrays


cdef inline bint is_array(PyObject* obj, tensor_type) noexcept:
    cls = type(<object>obj)
    return is_a(obj, array_type) or is_a(obj, tensor_type) or cls is bytearray or cls is memoryview or cls is array


cdef int push_array_parts(Pointers* parts, obj, tensor_type) except -1:
    """Add what an array refers to, which the garbage collector does not see."""
    plain = array_type.view(obj, array_type) if type(obj) is not array_type else obj
    base = base_of(obj)
    if plain.dtype.kind == "O" and base is None:
        for cell in plain.flat:
            push(parts, <PyObject*>cell)
    if is_a(<PyObject*>base, array_type) or is_a(<PyObject*>base, tensor_type):
        push(parts, <PyObject*>base)
    return 0
