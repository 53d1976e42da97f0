"""Searches the program's objects for those that refer to given ones."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from onecopy._format.read.pointer_table cimport PointerTable, slot_for
from onecopy._format.wire.cpython cimport refcount
from onecopy._format.wire.parts cimport Pointers, is_flat_tuple, is_scalar, push, push_referents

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

cdef object array_type = ndarray, typed_array = array, base_of = ndarray.base.__get__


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
    cdef PointerTable is_wanted = table_of(wanted), is_seen = table_of(closed)
    cdef Pointers parts = Pointers(NULL, 0, 0)
    cdef Py_ssize_t i, at = 0, looked_at = 0
    cdef PyObject* part
    cdef list queue = []  # each object and then its parent. It keeps them alive, so that no address is used again
    cdef list found = [], arrays = []  # flat, because making a tuple may run the garbage collector, and so any code
    tensor_type = getattr(sys.modules.get("torch"), "Tensor", array_type)
    storage_type = getattr(sys.modules.get("torch"), "UntypedStorage", array_type)
    for start in starts:
        if slot_for(is_seen, <int64_t><PyObject*>start).pointer == NULL:
            is_seen.add(<int64_t><PyObject*>start, True)
            queue += (start, None)
            if with_arrays and is_array(<PyObject*>start, tensor_type, storage_type):
                arrays += (start, None, None)
    try:
        while at < len(queue) and not 0 < limit < looked_at:
            PyErr_CheckSignals()
            obj, parent = queue[at], queue[at + 1]
            at += 2
            if limit > 0 and isinstance(obj, (type, ModuleType, FunctionType)):
                continue
            parts.size = 0
            if is_a(<PyObject*>obj, array_type):
                push_array_parts(&parts, obj, tensor_type)
            push_referents(&parts, obj)
            looked_at += parts.size
            for i in range(parts.size):
                part = parts.items[i]
                if is_scalar(part) or is_flat_tuple(part):
                    continue
                if slot_for(is_wanted, <int64_t>part).pointer != NULL:
                    add_three(found, <object>part, obj, parent)
                if slot_for(is_seen, <int64_t>part).pointer != NULL:
                    continue
                if refcount(part) > 1:
                    is_seen.add(<int64_t>part, True)
                queue.append(<object>part)
                queue.append(obj)
                if with_arrays and is_array(part, tensor_type, storage_type):
                    add_three(arrays, <object>part, obj, parent)
    finally:
        PyMem_Free(parts.items)
    return [list(map(Found, flat[::3], flat[1::3], flat[2::3])) for flat in (found, arrays)]


cdef PointerTable table_of(set ids):
    cdef PointerTable table = PointerTable()
    for key in ids:
        table.add(key, True)
    return table


cdef inline int add_three(list flat, value, parent, grandparent) except -1:
    flat.append(value)
    flat.append(parent)
    flat.append(grandparent)
    return 0


cdef inline bint is_array(PyObject* obj, tensor_type, storage_type) noexcept:
    cls = type(<object>obj)
    is_buffer = cls is bytearray or cls is memoryview or cls is typed_array or cls is storage_type
    return is_buffer or is_a(obj, array_type) or is_a(obj, tensor_type)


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
