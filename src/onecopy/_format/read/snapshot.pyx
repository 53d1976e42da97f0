# cython: boundscheck=False, wraparound=False
"""Tells whether a record that was handed out has been changed, and whether anything still refers to a part of it.

A snapshot lists each mutable part of the record with the addresses of its items. It owns those items, so an address
cannot come to mean another object, and the same addresses mean the same types and bits. Each part takes these words:

    its address | 1,   its number of items << 24 | its reference count << 1 | 1,   the items

A plain array or tensor has no items, and a state in `raw`.
"""

cimport cython
from cpython.dict cimport PyDict_Next
from cpython.mem cimport PyMem_Free
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from libc.string cimport memcmp, memcpy

from onecopy._format.read.array_state cimport add_plain_state, has_plain_state
from onecopy._format.wire.cpython cimport (
    PyDict_GET_SIZE, Traverse, Visit, item_count, items_of, refcount, traverse_slot,
)
from onecopy._format.wire.parts cimport is_flat_tuple, is_scalar, push, push_parts, reserve, traits_of
from onecopy._format.wire.tensor cimport is_tensor

import numpy as np

from onecopy._format.pytypes import mutability
from onecopy._format.pytypes.attributes import dict_of
from onecopy._format.read.array_state import array_state, pickled_state, tensor_state
from onecopy._format.read.private_memory import PrivateMemory
from onecopy._shm.memory_map import MemoryMap

cdef int IMMUTABLE = mutability.IMMUTABLE, OPAQUE = mutability.OPAQUE
cdef int ARRAY = mutability.ARRAY, TENSOR = mutability.TENSOR
cdef object private_memory = PrivateMemory, memory_map = MemoryMap, ndarray = np.ndarray

cdef enum:
    HEAD = 2  # words before a part's items
    COUNT_SHIFT = 24
    REFERENCE_MASK = (1 << 23) - 1
    OWN_PART = 2  # the references to a part that only its parent has: that one, and the snapshot's


cdef inline PyObject* part_at(PyObject** head) noexcept:
    return <PyObject*>(<size_t>head[0] - 1)


cdef inline Py_ssize_t count_at(PyObject** head) noexcept:
    return <size_t>head[1] >> COUNT_SHIFT


cdef inline bint is_held_at(PyObject** head) noexcept:
    return refcount(part_at(head)) > <Py_ssize_t>(<size_t>head[1] >> 1 & REFERENCE_MASK)


cdef bint is_immutable(obj) except -1:
    cls = type(obj)
    if cls is dict or cls is list or cls is ndarray:
        return False
    if cls is tuple:
        return is_flat_tuple(<PyObject*>obj)
    if is_scalar(<PyObject*>obj) or cls is private_memory or cls is memory_map:
        return True
    return not is_tensor(obj) and traits_of(obj).mutability == IMMUTABLE


cdef int add_link(Links* links, obj) except -1:
    if links.count < NEAR_LINKS:
        links.near[links.count] = <PyObject*>obj
        links.count += 1
        Py_XINCREF(<PyObject*>obj)
        return 0
    if links.far == NULL:
        fresh = {}
        links.far = <PyObject*>fresh
        Py_XINCREF(links.far)
    (<dict>links.far)[<size_t><PyObject*>obj] = obj
    return 0


cdef inline bint is_link(Links* links, PyObject* obj) except -1:
    cdef int i
    for i in range(links.count):
        if links.near[i] == obj:
            return True
    return links.far != NULL and <size_t>obj in <dict>links.far


cdef void forget_links(Links* links) noexcept:
    while links.count:
        links.count -= 1
        Py_XDECREF(links.near[links.count])
    Py_XDECREF(links.far)
    links.far = NULL


cdef object state_of(obj, Traits traits):
    """What a part holds beside other objects, or None."""
    if traits.mutability == ARRAY:
        return array_state(obj)
    if traits.mutability == TENSOR:
        return tensor_state(obj)
    return None if traits.state_of is None else (traits.state_of(obj),)


cdef inline bint has_state(Traits traits) noexcept:
    return traits.mutability == ARRAY or traits.mutability == TENSOR or traits.state_of is not None


cdef int push_class_and_parts(Pointers* words, obj, Traits traits) except -1:
    push(words, <PyObject*>(<size_t>(<PyObject*>obj).ob_type | 1))
    return push_parts(words, obj, traits)


@cython.no_gc_clear  # a cycle through it is broken at its source
cdef class Snapshot:
    """One record as it was decoded."""

    def __dealloc__(self):
        self.release()
        PyMem_Free(self.words.items)
        PyMem_Free(self.raw.data)

    cdef void release(self) noexcept:
        """Let go of the record, and be ready to take another."""
        cdef Py_ssize_t i, owned = self.owned
        self.owned = self.words.size = self.raw.size = self.witness = 0
        self.has_links = self.is_opaque = False
        for i in range(owned):
            if is_pointer(self.words.items[i]):
                Py_XDECREF(self.words.items[i])
        self.states = self.root = None

    cdef int take(self, root, Links* links) except -1:
        """Note a record that no other code has seen yet. `links` may be NULL."""
        cdef PyObject* word
        cdef Py_ssize_t references
        cdef dict unseen = None  # for each part that hooks have put in several places: the references still to come
        self.root, self.own_references = root, 1
        if is_immutable(root):
            return 0
        self.expand(<PyObject*>root, 0)
        while self.owned < self.words.size:
            word = self.words.items[self.owned]
            self.owned += 1
            if not is_pointer(word):
                continue
            references = refcount(word)
            Py_XINCREF(word)
            if is_scalar(word) or is_immutable(<object>word):
                continue
            if word == <PyObject*>root:
                self.own_references += OWN_PART
            elif references == 1:
                self.expand(word, OWN_PART)
            elif links != NULL and is_link(links, word):
                self.has_links = True
            else:
                unseen = unseen or {}
                references = unseen.pop(<size_t>word, references) - 1
                if references:
                    unseen[<size_t>word] = references
                else:
                    self.expand(word, refcount(word))
        if unseen:  # a hook has kept a part, or has put in an object of the program's
            self.is_opaque = True
        return 0

    cdef int expand(self, PyObject* part, Py_ssize_t references) except -1:
        """Add a part, with its items still borrowed."""
        cdef Py_ssize_t count, at = 0, head = self.words.size
        cdef PyObject** item
        cdef Traits traits
        obj = <object>part
        if type(obj) is dict:
            count = 2 * PyDict_GET_SIZE(obj)
            reserve(&self.words, HEAD + count)
            item = self.words.items + head + HEAD
            for _ in range(count // 2):
                PyDict_Next(obj, &at, item, item + 1)
                item += 2
        elif type(obj) is list or type(obj) is tuple:
            count = item_count(obj)
            reserve(&self.words, HEAD + count)
            if count:
                memcpy(self.words.items + head + HEAD, items_of(obj), count * sizeof(PyObject*))
        elif references <= REFERENCE_MASK and add_plain_state(&self.raw, obj):
            count = 0
            reserve(&self.words, HEAD)
        else:
            traits = traits_of(obj)
            if traits.mutability == OPAQUE or references > REFERENCE_MASK:
                self.is_opaque = True
                if self.pickled is not None:
                    self.pickled.append((obj, pickled_state(obj)))
                    self.own_references += obj is self.root
                return 0
            if has_state(traits):
                state = state_of(obj, traits)
                # Nothing shows whether a tensor with elements of its own has views.
                if state is None or (traits.mutability == TENSOR and state[len(state) - 1] is not None):
                    self.is_opaque = True
                self.states = self.states or []
                self.states.append(state)
            reserve(&self.words, HEAD)
            self.words.size += HEAD
            push_class_and_parts(&self.words, obj, traits)
            count = self.words.size - head - HEAD
        self.words.items[head] = <PyObject*>(<size_t>part | 1)
        self.words.items[head + 1] = <PyObject*>(count << COUNT_SHIFT | references << 1 | 1)
        self.words.size = head + HEAD + count
        return 0

    cdef Py_ssize_t cost(self) except -1:
        """Roughly the bytes that a comparison looks at."""
        cdef Py_ssize_t size = self.words.size * sizeof(PyObject*) + self.raw.size
        for state in self.states or ():
            elements = None if state is None else state[len(state) - 1]
            size += len(elements) if type(elements) is bytes else MAPPED_COST if elements is False else 0
        for _, state in self.pickled or ():
            size += len(state[0])
        return size

    cdef bint is_held(self) noexcept:
        """Whether other code refers to the record, or to a mutable part of it."""
        return refcount(<PyObject*>self.root) > self.own_references or self.holds_part()

    cdef bint holds_part(self) noexcept:
        cdef PyObject** words = self.words.items
        if self.words.size == 0:
            return False
        if self.witness and is_held_at(words + self.witness):
            return True
        cdef Py_ssize_t at = HEAD + count_at(words)  # past the root
        while at < self.words.size:
            if is_held_at(words + at):
                self.witness = at
                return True
            at += HEAD + count_at(words + at)
        return False

    cdef bint is_changed(self, bint allows_caches=False) except -1:
        """With `allows_caches`, an instance may have gained private attributes and cached properties."""
        cdef Py_ssize_t count, at = 0, state = 0, compared = 0
        cdef PyObject** items
        cdef Traits traits
        while at < self.words.size:
            obj = <object>part_at(self.words.items + at)
            count, items = count_at(self.words.items + at), self.words.items + at + HEAD
            at += HEAD + count
            if type(obj) is dict:
                if not has_entries(obj, items, count):
                    if not (allows_caches and self.has_only_cached(obj, items, count)):
                        return True
            elif type(obj) is list:
                if item_count(obj) != count or (count and memcmp(items_of(obj), items, count * sizeof(PyObject*))):
                    return True
            elif type(obj) is not tuple and count == 0:
                if not has_plain_state(&self.raw, &compared, obj):
                    return True
            elif type(obj) is not tuple:
                traits = traits_of(obj)
                if not has_parts(obj, traits, items, count):
                    return True
                if has_state(traits):
                    state += 1
                    if state > len(self.states or ()):
                        return True
                    now, before = state_of(obj, traits), self.states[state - 1]
                    if now != before and not (
                        allows_caches and now and before and mutability.differ_only_in_caches(now[0], before[0])
                    ):
                        return True
        return self.pickled is not None and any([pickled_state(part) != was for part, was in self.pickled])

    cdef bint has_only_cached(self, mapping, PyObject** items, Py_ssize_t count) except -1:
        """Whether a changed dict belongs to an instance, and nothing has happened but that caches were added."""
        cdef Py_ssize_t at = 0
        if 2 * PyDict_GET_SIZE(mapping) < count or not starts_with(mapping, items, count):
            return False
        while at < self.words.size:
            obj = <object>part_at(self.words.items + at)
            at += HEAD + count_at(self.words.items + at)
            attributes = dict_of(obj) if traits_of(obj).has_dict else {}
            if attributes is mapping:
                return all([mutability.is_cache(type(obj), name) for name in list(mapping)[count // 2:]])
            if attributes.get("_cache") is mapping or attributes.get("_item_cache") is mapping:  # as pandas has
                return True
        return False


cdef inline bint has_entries(mapping, PyObject** items, Py_ssize_t count) noexcept:
    return 2 * PyDict_GET_SIZE(mapping) == count and starts_with(mapping, items, count)


cdef inline bint starts_with(mapping, PyObject** items, Py_ssize_t count) noexcept:
    cdef Py_ssize_t i, at = 0
    cdef PyObject* key
    cdef PyObject* value
    for i in range(0, count, 2):
        PyDict_Next(mapping, &at, &key, &value)
        if key != items[i] or value != items[i + 1]:
            return False
    return True


cdef bint has_parts(obj, Traits traits, PyObject** items, Py_ssize_t count) except -1:
    cdef Pointers now = Pointers(NULL, 0, 0)
    try:
        push_class_and_parts(&now, obj, traits)
        return now.size == count and memcmp(now.items, items, count * sizeof(PyObject*)) == 0
    finally:
        PyMem_Free(now.items)


cdef Traverse traverse_attributes = traverse_slot(Snapshot)[0]


cdef int traverse(PyObject* self, Visit visit, void* argument) noexcept:
    """Shows the garbage collector the words too, which Cython does not know to be references."""
    cdef int result
    cdef Py_ssize_t i
    for i in range((<Snapshot>self).owned):
        if is_pointer((<Snapshot>self).words.items[i]):
            result = visit((<Snapshot>self).words.items[i], argument)
            if result:
                return result
    return traverse_attributes(self, visit, argument)


traverse_slot(Snapshot)[0] = traverse
