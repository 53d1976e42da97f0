"""Weighs values, to tell records from collections.

A weight does not depend on the encoding: 8 bytes for each value, plus its text. One long string counts
for little, and arrays for almost nothing, because laziness cannot read part of either.
"""

cimport cython
from cpython.dict cimport PyDict_Next
from libc.stdint cimport uint64_t

from onecopy._codec.cpython_extras cimport PyDict_GET_SIZE, item_at, item_count, references
from onecopy._codec.format cimport MAX_DEPTH, high_product
from onecopy._codec.identity cimport Entry
from onecopy._codec.stack cimport stack_is_low
from onecopy._codec.weights cimport FEW, GIANT, LARGE, MANY

from gc import get_referents

from numpy import ndarray

from onecopy._codec import kinds

cdef enum:
    VALUE = 8
    OBJECT = 64
    LONGEST_TEXT = 16 << 10
    SAMPLES = 512
    ALWAYS = -1
    NEVER = 0x7FFFFFFF

cdef int TRANSPARENT = kinds.TRANSPARENT, NAMED = kinds.NAMED, ADAPTED = kinds.ADAPTED


cdef bint is_a_few_long_lists(collection, Py_ssize_t count) except -1:
    """Then `data[key][i]` is how it is read. In a list, though, a long list of numbers is one record."""
    cdef bint named = isinstance(collection, dict)
    if count > (4 * FEW if named else FEW):
        return False
    for item in collection.values() if named else collection:
        if (type(item) is list or type(item) is dict) and len(item) >= MANY:
            if named or (type(item) is list and type(item[0]) not in (int, float)):
                return True
    return False


@cython.final
cdef class Scale:
    def __cinit__(self, rules):
        self.rules = rules
        self.kinds, self.aside, self.seen, self.heavy = [IdentityTable() for _ in range(4)]

    def weight(self, obj):
        """With its arrays counted in full, to judge whether a value is worth moving to shared memory."""
        return self.weigh(obj, ALWAYS)

    cdef int kind_of(self, obj) except -1:
        cls = type(obj)
        cdef Entry* entry = self.kinds.find(cls)
        if entry != NULL:
            return entry.value
        cdef int kind = kinds.kind_of(cls, self.rules)
        self.kinds.set(cls, kind)
        return kind

    cdef int64_t weigh(self, obj, Py_ssize_t arrays_beyond=NEVER) except -1:
        """At most just over GIANT. Arrays count inside lists and dicts longer than `arrays_beyond`."""
        self.total, self.arrays_beyond = 0, arrays_beyond
        try:
            if type(obj) is dict or type(obj) is tuple or type(obj) is list:
                if self.heavy.count == 0 and self.aside.find(obj) == NULL:
                    self.add_parts(obj, 0, arrays_beyond == ALWAYS)  # spares most records the tables
                    return min(self.total, GIANT + 1)
            self.add(<PyObject*>obj, 0, arrays_beyond == ALWAYS)
            return min(self.total, GIANT + 1)
        finally:
            self.seen.clear()

    cdef int add(self, PyObject* pointer, int depth, bint arrays) except -1:
        self.total += VALUE
        if type(<object>pointer) is str:
            self.total += min(len(<str>pointer), <Py_ssize_t>LONGEST_TEXT)
            return 0
        if type(<object>pointer) is int or type(<object>pointer) is float or <object>pointer is None:
            return 0
        if type(<object>pointer) is bytes:
            self.total += min(len(<bytes>pointer), <Py_ssize_t>LONGEST_TEXT)
            return 0
        cdef bint aliased = references(pointer) > 1
        obj = <object>pointer
        if not aliased:
            return self.add_parts(obj, depth, arrays)
        if self.aside.find(obj) != NULL or self.seen.find(obj) != NULL:
            return 0
        # Without this, a large part that every record refers to would be walked once for each.
        cdef Entry* known = self.heavy.find(obj)
        if known != NULL and not arrays:
            self.total += known.value
            return 0
        cdef int64_t before = self.total
        self.seen.set(obj, 0)
        self.add_parts(obj, depth, arrays)
        if self.total - before > LARGE and self.arrays_beyond == NEVER:
            self.heavy.set(obj, self.total - before)
        return 0

    cdef int add_parts(self, obj, int depth, bint arrays) except -1:
        cdef Py_ssize_t i = 0
        cdef PyObject* key
        cdef PyObject* value
        cdef int kind
        if depth > MAX_DEPTH or stack_is_low(depth):
            return 0  # the writer reports it
        if type(obj) is dict:
            arrays = arrays or PyDict_GET_SIZE(obj) > self.arrays_beyond
            while self.total <= GIANT and PyDict_Next(obj, &i, &key, &value):
                if type(<object>key) is str:
                    self.total += min(len(<str>key), <Py_ssize_t>LONGEST_TEXT)
                else:
                    self.total += VALUE
                self.add(value, depth + 1, arrays)
            return 0
        if type(obj) is list or type(obj) is tuple:
            parts = obj
        elif type(obj) is set or type(obj) is frozenset:
            self.total += 2 * VALUE * len(obj)
            return 0
        elif type(obj) is ndarray:
            self.total += OBJECT + (obj.nbytes if arrays else 0)
            if obj.dtype.kind not in "OT" or obj.size > GIANT // VALUE:
                self.total += VALUE * obj.size if obj.dtype.kind in "OT" else 0
                return 0
            parts = obj.ravel().tolist()
        else:
            kind = self.kind_of(obj)
            if kind == NAMED:
                parts = obj
            elif kind == TRANSPARENT:
                parts = get_referents(obj)  # asking for __dict__ would make one
            else:
                self.total += OBJECT if kind == ADAPTED else VALUE
                if kind == ADAPTED and arrays:
                    self.total += self.rules.array_bytes(obj)
                return 0
        arrays = arrays or item_count(parts) > self.arrays_beyond
        while self.total <= GIANT and i < item_count(parts):
            self.add(item_at(parts, i), depth + 1, arrays)
            i += 1
        return 0

    cdef bint holds_large_items(self, collection, Py_ssize_t count) except -1:
        """Whether the items average over LARGE, judged from a fixed sample that is spread over them all."""
        cdef Py_ssize_t i, at = 0, index = 0, samples = min(count, <Py_ssize_t>SAMPLES)
        cdef Py_ssize_t wanted
        cdef int64_t total = 0
        cdef PyObject* value = NULL
        if is_a_few_long_lists(collection, count):
            return True
        for i in range(samples):
            # One from each stretch, at an irregular place, so that a period in the data cannot hide.
            wanted = i * count // samples
            wanted += high_product(<uint64_t>i * 0x9E3779B97F4A7C15ULL, (i + 1) * count // samples - wanted)
            if isinstance(collection, dict):
                while index <= wanted and PyDict_Next(collection, &at, NULL, &value):
                    index += 1
                if index <= wanted:
                    break
                # In a dict of a few long lists the lists are the data, whatever they hold.
                item = <object>value
                total += self.weigh(item, max(count, <Py_ssize_t>FEW))
            else:
                total += self.weigh(collection[wanted])
            if total > samples * LARGE:
                return True
        return False
