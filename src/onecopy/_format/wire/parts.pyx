"""Lists the objects that an object refers to, as borrowed pointers, so that their reference counts stay true."""

cimport cython
from cpython.dict cimport PyDict_Next
from cpython.mem cimport PyMem_Realloc

from onecopy._format.wire.cpython cimport PyDict_GET_SIZE

from collections import OrderedDict, defaultdict, deque
from types import MethodType

from numpy import ndarray

from onecopy._format.pytypes.attributes import slots_of
from onecopy._format.pytypes.mutability import IMMUTABLE, OPAQUE, describe_class

cdef extern from *:
    """
    #if PY_VERSION_HEX < 0x030C0000
    #include <structmember.h>
    #endif
    #define onecopy_slot_offset(slot) (((PyMemberDescrObject*)(slot))->d_member->offset)
    #define onecopy_traverse(type, obj, visit, to) (((PyTypeObject*)(type))->tp_traverse(obj, (visitproc)(visit), to))
    """
    Py_ssize_t slot_offset "onecopy_slot_offset"(object)
    int traverse "onecopy_traverse"(object cls, object obj, void* visit, void* argument) except -1
    bint PyObject_IS_GC(object)
    object PyObject_GenericGetDict(object, void*)

cdef enum:
    MOST_CLASSES = 4096

cdef dict known = {}  # each class's Traits
cdef object array_type = ndarray, default_factory = vars(defaultdict)["default_factory"]


@cython.final
cdef class Traits:
    """A class's `Description`, and where its instances keep their attributes."""


cpdef Traits traits_of(obj):
    cls = type(obj)
    cdef Traits traits = known.get(cls)
    if traits is not None:
        return traits
    traits = Traits.__new__(Traits)
    traits.mutability, traits.storage, traits.base, traits.state_of, traits.covers = describe_class(cls)
    has_parts = traits.mutability not in (IMMUTABLE, OPAQUE)
    traits.has_dict = has_parts and cls.__dictoffset__ != 0
    traits.slot_offsets = tuple([slot_offset(slot) for slot in slots_of(cls).values()]) if has_parts else ()
    if len(known) >= MOST_CLASSES:
        known.clear()
    known[cls] = traits
    return traits


def forget_classes():
    """Describe each class anew, because an adapter has been registered."""
    known.clear()


cdef int grow(Pointers* pointers, Py_ssize_t more) except -1:
    cdef Py_ssize_t capacity = pointers.size + more + pointers.size // 2 + 64
    cdef void* grown = PyMem_Realloc(pointers.items, capacity * sizeof(PyObject*))
    if grown == NULL:
        raise MemoryError()
    pointers.items, pointers.capacity = <PyObject**>grown, capacity
    return 0


cdef int visit(PyObject* obj, void* pointers) except -1:
    return push(<Pointers*>pointers, obj)


cdef int count_one(PyObject* obj, void* count) noexcept:
    (<Py_ssize_t*>count)[0] += 1
    return 0


cdef Py_ssize_t count_referents(obj) except -1:
    cdef Py_ssize_t count = 0
    if PyObject_IS_GC(obj):
        traverse(type(obj), obj, <void*>count_one, &count)
    return count


cdef int push_referents(Pointers* pointers, obj) except -1:
    """Add what the garbage collector sees in any object."""
    return traverse(type(obj), obj, <void*>visit, pointers) if PyObject_IS_GC(obj) else 0


cdef int push_parts(Pointers* pointers, obj, Traits traits) except -1:
    """Add the items, the dict and the slots, once for each reference to them. An empty slot adds NULL."""
    cdef Py_ssize_t i, at = 0
    base = traits.base
    if base is list or base is tuple:
        reserve(pointers, item_count(obj))
        for i in range(item_count(obj)):
            pointers.items[pointers.size + i] = item_at(obj, i)
        pointers.size += item_count(obj)
    elif isinstance(obj, dict):
        if base is OrderedDict:
            for key in OrderedDict.__iter__(obj):  # it has its order, and a second reference, apart from its entries
                push(pointers, <PyObject*>key)
        elif base is defaultdict:
            factory = default_factory.__get__(obj)
            push(pointers, <PyObject*>factory)
        reserve(pointers, 2 * PyDict_GET_SIZE(obj))
        while PyDict_Next(obj, &at, pointers.items + pointers.size, pointers.items + pointers.size + 1):
            pointers.size += 2
    elif base is array_type:
        plain = array_type.view(obj, array_type) if type(obj) is not array_type else obj
        if plain.dtype.kind == "O" and array_type.base.__get__(obj) is None:
            for cell in plain.flat:
                push(pointers, <PyObject*>cell)
        owner = array_type.base.__get__(obj)
        push(pointers, <PyObject*>owner)
    elif base is set or base is frozenset or base is deque or base is MethodType:
        traverse(base, obj, <void*>visit, pointers)
    if traits.has_dict:
        attributes = PyObject_GenericGetDict(obj, NULL)
        push(pointers, <PyObject*>attributes)
    for i in traits.slot_offsets:
        push(pointers, (<PyObject**>(<char*><PyObject*>obj + i))[0])
    return 0
