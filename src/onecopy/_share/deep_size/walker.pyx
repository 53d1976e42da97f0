"""Adds up the Python objects that a value leads to, without running their code or giving them a `__dict__`.

Each object counts once, by a bit for its address. A long container is sampled, unless its items share much with
each other or with anything else: scaling would then count those parts again.
"""

cimport cython
from cpython.dict cimport PyDict_Next
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t

from onecopy._format.wire.cpython cimport (
    PyUnicode_GET_LENGTH, PyUnicode_IS_ASCII, PyUnicode_KIND, item_at, item_count, ready, references,
)

import sys

from numpy import ndarray

cdef extern from *:
    """
    #define onecopy_traverse(obj, visit, arg) (PyObject_IS_GC(obj) ? Py_TYPE(obj)->tp_traverse(obj, visit, arg) : 0)
    #define onecopy_size(obj) (Py_TYPE(obj)->tp_basicsize + (PyObject_IS_GC(obj) ? 16 : 0))
    #define onecopy_allocated(obj) (((PyListObject*)(obj))->allocated)
    """
    int traverse "onecopy_traverse"(object, int (*)(PyObject*, void*) except -1, void*) except -1
    Py_ssize_t basic_size "onecopy_size"(object)
    Py_ssize_t allocated "onecopy_allocated"(object)

cdef enum:
    LONG = 1024
    STRETCHES = 64
    ENOUGH = 200000  # objects in one sample
    MOST_NESTED = 8
    CHUNK_BITS = 24
    PAGE = 4096

# What `classify` may answer. Instances of a NOTED class are passed to `note`, which returns their parts.
IGNORED, PLAIN, WITH_DICT, SIZED, NOTED = range(5)

cdef struct Sums:
    double count
    double size
    double touched  # the bytes around reference counts, which reading writes to
    double dicts  # what pickling adds, by giving instances a real `__dict__`
    double packed  # roughly, in onecopy's format
    double shared_size  # the part of `size` that has, or lies under something that has, several references

cdef int64_t TEXT = sys.getsizeof(""), WIDE_TEXT = sys.getsizeof("\xe9\xe9") - 2, BYTES = sys.getsizeof(b"")
cdef bint HAS_INLINE_VALUES = sys.version_info >= (3, 11)


cdef inline int64_t rounded(int64_t size) noexcept:
    return (size + 15) & ~15


cdef int meet_part(PyObject* part, void* tally) except -1:
    (<Walker>tally).parts += 1
    return (<Walker>tally).meet(part)


@cython.final
cdef class Walker:
    cdef object classify, note
    cdef dict chunks, treatments
    cdef size_t chunk_number
    cdef uint8_t* chunk
    cdef list own, shared  # objects that wait, by whether anything else may lead to them
    cdef bint is_in_shared
    cdef int nested
    cdef int64_t parts
    cdef Sums sums

    def __cinit__(self, classify, note):
        """`note` has `add(obj)`, `begin()` and `end(factor)`. The latter two enclose a sample."""
        self.classify, self.note, self.chunks = classify, note, {}

    cdef int is_new(self, PyObject* obj) except -1:
        cdef size_t address = <size_t>obj, bit = (address & ((1 << CHUNK_BITS) - 1)) >> 4
        if self.chunk == NULL or address >> CHUNK_BITS != self.chunk_number:
            if (chunk := self.chunks.get(address >> CHUNK_BITS)) is None:
                chunk = self.chunks[address >> CHUNK_BITS] = bytearray(1 << (CHUNK_BITS - 7))
            self.chunk, self.chunk_number = <bytearray>chunk, address >> CHUNK_BITS
        if self.chunk[bit >> 3] & (1 << (bit & 7)):
            return False
        self.chunk[bit >> 3] |= 1 << (bit & 7)
        return True

    def set_aside(self, obj):
        """It counts only when it is passed to `add`. Keep it alive."""
        self.is_new(<PyObject*>obj)

    def add(self, obj):
        """The count, size, touched, dicts and packed of all that is new."""
        self.sums, self.treatments = Sums(0, 0, 0, 0, 0, 0), {}
        self.own, self.shared = [obj], []
        self.is_new(<PyObject*>obj)
        self.drain()
        return self.sums.count, self.sums.size, self.sums.touched, self.sums.dicts, self.sums.packed

    cdef int meet(self, PyObject* obj, Py_ssize_t our_references=0) except -1:
        cdef bint is_shared = references(obj) > 1 + our_references
        if is_shared and not self.is_new(obj):
            self.sums.packed += 2
        else:
            (self.shared if is_shared or self.is_in_shared else self.own).append(<object>obj)
        return 0

    cdef int drain(self) except -1:
        cdef int64_t steps = 0
        while self.own or self.shared:
            self.is_in_shared = not self.own
            self.visit((self.own or self.shared).pop())
            steps += 1
            if steps & 0xFFFF == 0:
                PyErr_CheckSignals()
        return 0

    cdef void count(self, int64_t head, int64_t rest, int64_t packed) noexcept:
        head = rounded(head)
        self.sums.count += 1
        self.sums.size += head + rounded(rest)
        self.sums.shared_size += (head + rounded(rest)) * self.is_in_shared
        self.sums.touched += min(head, <int64_t>PAGE)
        self.sums.packed += packed

    cdef int visit(self, obj) except -1:
        cdef int64_t size
        cls = type(obj)
        if cls is str:
            ready(obj)
            size = PyUnicode_GET_LENGTH(obj) * PyUnicode_KIND(obj)
            self.count((TEXT if PyUnicode_IS_ASCII(obj) else WIDE_TEXT) + size, 0, size + 1)
        elif cls is int:
            self.count(32, 0, 4)
        elif cls is float:
            self.count(24, 0, 6)
        elif cls is bytes:
            self.count(BYTES + len(<bytes>obj), 0, len(<bytes>obj) + 2)
        elif cls is list:
            self.count(basic_size(obj), 8 * allocated(obj), 2)
            self.open(obj, len(<list>obj))
        elif cls is tuple:
            self.count(basic_size(obj) + 8 * len(<tuple>obj), 0, 2)
            self.open(obj, len(<tuple>obj))
        elif cls is dict:
            self.count(basic_size(obj), dict.__sizeof__(obj) + 16 - basic_size(obj), 2)
            self.open(obj, len(<dict>obj))
        else:
            self.visit_other(obj, cls)
        return 0

    cdef int visit_other(self, obj, cls) except -1:
        cdef int64_t values
        if (treatment := self.treatments.get(cls)) is None:
            treatment = self.treatments[cls] = self.classify(obj)
        if treatment is IGNORED:
            return 0
        if treatment is NOTED:
            self.count(basic_size(obj), 0, 16)
            for part in self.note.add(obj):
                if type(part) is ndarray and part.dtype.kind == "O" and part.ndim == 1:
                    self.open(part, len(part))
                elif self.is_new(<PyObject*>part):
                    (self.shared if self.is_in_shared else self.own).append(part)
            return 0
        self.parts = 0
        if isinstance(obj, dict):  # its string keys are not traversed
            for key in dict.keys(obj):
                if type(key) is str:
                    self.meet(<PyObject*>key, 1)
        traverse(obj, meet_part, <void*>self)
        if treatment is WITH_DICT:
            values = 8 * self.parts + 8 if HAS_INLINE_VALUES and self.parts > 2 else 0
            self.count(basic_size(obj) + 16 * HAS_INLINE_VALUES, values, 3)
            self.sums.dicts += 64 * (values > 0)
        else:
            size = sys.getsizeof(obj, 0) if treatment is SIZED else 0
            self.count(basic_size(obj), max(size - basic_size(obj), 0), 3 + (0 if self.parts else size))
        return 0

    cdef int meet_range(self, container, Py_ssize_t start, Py_ssize_t end) except -1:
        """A dict's positions are those of its entries, of which some may be deleted."""
        cdef PyObject* key
        cdef PyObject* value
        cdef Py_ssize_t at = start
        if type(container) is dict:
            while PyDict_Next(container, &at, &key, &value) and (end < 0 or at <= end):
                self.meet(key)
                self.meet(value)
        elif type(container) is ndarray:
            for at in range(start, len(container) if end < 0 else end):
                item = container[at]
                self.meet(<PyObject*>item, 1)
        else:
            while at < item_count(container) and (end < 0 or at < end):
                self.meet(item_at(container, at))
                at += 1
        return 0

    cdef int open(self, container, Py_ssize_t length) except -1:
        if length < LONG or self.nested == MOST_NESTED:
            return self.meet_range(container, 0, -1)
        waiting, was_in_shared = (self.own, self.shared), self.is_in_shared
        self.own, self.shared = [], []
        self.nested += 1
        cdef double shared_size = self.sums.shared_size, size = self.sums.size
        self.sample(container, length)
        if was_in_shared:  # what its items own is still not the outer sample's to scale
            self.sums.shared_size = shared_size + self.sums.size - size
        self.nested -= 1
        (self.own, self.shared), self.is_in_shared = waiting, was_in_shared
        return 0

    cdef int take_round(self, container, Py_ssize_t length, Py_ssize_t start, Py_ssize_t end) except -1:
        """The items from `start` to `end` of each stretch."""
        cdef Py_ssize_t stretch, first, size = length // STRETCHES
        for stretch in range(STRETCHES):
            for first in range(stretch * size + start, stretch * size + end, LONG):
                self.is_in_shared = False
                self.meet_range(container, first, min(first + LONG, stretch * size + end))
                self.drain()
        return 0

    cdef int sample(self, container, Py_ssize_t length) except -1:
        cdef Py_ssize_t size = length // STRETCHES, done = 1, more
        self.sums.packed += (14 if type(container) is dict else 6) * length
        # These are not scaled, since they bring in what all the items have in common.
        self.is_in_shared = False
        self.meet_range(container, size * STRETCHES, -1)
        self.take_round(container, length, 0, 1)
        cdef Sums before = self.sums
        self.note.begin()
        while done < size and (done < 8 or self.sums.count - before.count < ENOUGH):
            more = min(2 * done, size)
            self.take_round(container, length, done, more)
            done = more
        cdef double shared = self.sums.shared_size - before.shared_size, new = self.sums.size - before.size
        cdef double factor = (size - done) / (done - 1.0)
        if shared > 0.1 * new:
            factor = 0
            self.take_round(container, length, done, size)
        self.note.end(1 + factor)
        self.sums.count += factor * (self.sums.count - before.count)
        self.sums.size += factor * (new - shared)
        self.sums.touched += factor * (self.sums.touched - before.touched)
        self.sums.dicts += factor * (self.sums.dicts - before.dicts)
        self.sums.packed += factor * (self.sums.packed - before.packed)
        return 0
