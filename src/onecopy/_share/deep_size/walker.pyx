"""Adds up the Python objects that a value leads to, without running their code or giving them a `__dict__`.

A bitmap of addresses makes each object count once. A long container is sampled and the result scaled up, unless
much of the sample is aliased, which means that it has several references: scaling would count those parts again.
"""

cimport cython
from cpython.dict cimport PyDict_Next
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t

from onecopy._format.wire.cpython cimport (
    PyUnicode_GET_LENGTH, PyUnicode_IS_ASCII, PyUnicode_KIND, item_at, item_count, ready, refcount,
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
    LONG = 1024  # a container of so many items is sampled
    STRETCHES = 64  # a sample takes the first items of this many equal stretches of the container
    ENOUGH = 200000  # objects in one sample
    MOST_NESTED = 8  # samples within samples
    CHUNK_BITS = 24  # each chunk of the bitmap covers 2**24 addresses, with a bit for every 16
    PAGE = 4096
    TO_THE_END = -1  # as the end of a range of items

# How the instances of a class are measured, which is what `classify` answers.
IGNORED = 0  # neither counted nor entered
PLAIN = 1  # by the class's basic size
WITH_DICT = 2  # the same, plus the storage of their attributes
SIZED = 3  # by `sys.getsizeof`
DELEGATED = 4  # by the delegate, which also returns their parts

cdef struct Totals:
    double count
    double size
    double touched  # the bytes around reference counts, which reading writes to
    double dicts  # what pickling adds, by giving instances a real `__dict__`
    double packed  # roughly, in onecopy's format
    double aliased_size  # the part of `size` that is aliased, or lies under something that is

cdef int64_t ASCII_HEADER = sys.getsizeof("")
cdef int64_t WIDE_TEXT_HEADER = sys.getsizeof("\xe9\xe9") - 2
cdef int64_t BYTES_HEADER = sys.getsizeof(b"")
cdef bint HAS_INLINE_VALUES = sys.version_info >= (3, 11)


cdef inline int64_t rounded(int64_t size) noexcept:
    return (size + 15) & ~15


cdef int meet_part(PyObject* part, void* walker) except -1:
    (<Walker>walker).parts += 1
    return (<Walker>walker).meet(part)


@cython.final
cdef class Walker:
    """A walk that remembers every object it has counted, over any number of calls of `add`."""

    cdef object classify, delegate
    cdef dict chunks, treatments
    cdef size_t chunk_number
    cdef uint8_t* chunk
    cdef list own, aliased  # objects that wait to be visited, by whether anything else may lead to them
    cdef bint is_in_aliased
    cdef int nested
    cdef int64_t parts
    cdef Totals totals

    def __cinit__(self, classify, delegate):
        """`classify(obj)` says how to measure the instances of an object's class.

        `delegate.measure(obj)` gets the DELEGATED objects. `delegate.begin_sample()` and
        `delegate.end_sample(factor)` enclose a sample.
        """
        self.classify, self.delegate, self.chunks = classify, delegate, {}

    cdef int is_new(self, PyObject* obj) except -1:
        """Mark `obj` as seen, and return whether it had not been."""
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
        """Count `obj` only when it is itself passed to `add`. The caller must keep it alive."""
        self.is_new(<PyObject*>obj)

    def add(self, obj):
        """Walk `obj`, and return the count, size, touched, dicts and packed of all that is new."""
        self.totals, self.treatments = Totals(0, 0, 0, 0, 0, 0), {}
        self.own, self.aliased = [obj], []
        self.is_new(<PyObject*>obj)
        self.drain()
        return self.totals.count, self.totals.size, self.totals.touched, self.totals.dicts, self.totals.packed

    cdef int meet(self, PyObject* obj, Py_ssize_t our_references=0) except -1:
        """Queue `obj`, unless it was seen before. An object with one reference needs no look-up."""
        cdef bint is_aliased = refcount(obj) > 1 + our_references
        if is_aliased and not self.is_new(obj):
            self.totals.packed += 2
        else:
            (self.aliased if is_aliased or self.is_in_aliased else self.own).append(<object>obj)
        return 0

    cdef int drain(self) except -1:
        cdef int64_t steps = 0
        while self.own or self.aliased:
            self.is_in_aliased = not self.own
            self.visit((self.own or self.aliased).pop())
            steps += 1
            if steps & 0xFFFF == 0:
                PyErr_CheckSignals()
        return 0

    cdef void count(self, int64_t head, int64_t rest, int64_t packed) noexcept:
        """Count one object, whose `head` bytes are allocated with its reference count and `rest` apart."""
        head = rounded(head)
        self.totals.count += 1
        self.totals.size += head + rounded(rest)
        if self.is_in_aliased:
            self.totals.aliased_size += head + rounded(rest)
        self.totals.touched += min(head, <int64_t>PAGE)
        self.totals.packed += packed

    cdef int visit(self, obj) except -1:
        cdef int64_t size
        cls = type(obj)
        if cls is str:
            ready(obj)
            size = PyUnicode_GET_LENGTH(obj) * PyUnicode_KIND(obj)
            self.count((ASCII_HEADER if PyUnicode_IS_ASCII(obj) else WIDE_TEXT_HEADER) + size, 0, size + 1)
        elif cls is int:
            self.count(32, 0, 4)
        elif cls is float:
            self.count(24, 0, 6)
        elif cls is bytes:
            self.count(BYTES_HEADER + len(<bytes>obj), 0, len(<bytes>obj) + 2)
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
        if treatment is DELEGATED:
            self.count(basic_size(obj), 0, 16)
            for part in self.delegate.measure(obj):
                if type(part) is ndarray and part.dtype.kind == "O" and part.ndim == 1:
                    self.open(part, len(part))
                elif self.is_new(<PyObject*>part):
                    (self.aliased if self.is_in_aliased else self.own).append(part)
            return 0
        self.parts = 0
        if isinstance(obj, dict):  # its string keys are not traversed
            for key in dict.keys(obj):
                if type(key) is str:
                    self.meet(<PyObject*>key, 1)
        traverse(obj, meet_part, <void*>self)
        if treatment is WITH_DICT:
            values = 8 * self.parts + 8 if HAS_INLINE_VALUES and self.parts > 2 else 0
            self.count(basic_size(obj) + (16 if HAS_INLINE_VALUES else 0), values, 3)
            if values > 0:
                self.totals.dicts += 64
        else:
            size = sys.getsizeof(obj, 0) if treatment is SIZED else 0
            self.count(basic_size(obj), max(size - basic_size(obj), 0), 3 + (0 if self.parts else size))
        return 0

    cdef int meet_range(self, container, Py_ssize_t start, Py_ssize_t end) except -1:
        """Queue the items from `start` to `end`. A dict's positions include its deleted entries."""
        cdef PyObject* key
        cdef PyObject* value
        cdef Py_ssize_t at = start
        if type(container) is dict:
            while PyDict_Next(container, &at, &key, &value) and (end == TO_THE_END or at <= end):
                self.meet(key)
                self.meet(value)
        elif type(container) is ndarray:
            for at in range(start, len(container) if end == TO_THE_END else end):
                item = container[at]
                self.meet(<PyObject*>item, 1)
        else:
            while at < item_count(container) and (end == TO_THE_END or at < end):
                self.meet(item_at(container, at))
                at += 1
        return 0

    cdef int open(self, container, Py_ssize_t length) except -1:
        if length < LONG or self.nested == MOST_NESTED:
            return self.meet_range(container, 0, TO_THE_END)
        waiting, was_in_aliased = (self.own, self.aliased), self.is_in_aliased
        self.own, self.aliased = [], []
        self.nested += 1
        cdef double aliased_size = self.totals.aliased_size, size = self.totals.size
        self.sample(container, length)
        if was_in_aliased:  # all under an aliased container counts as aliased, for the outer sample
            self.totals.aliased_size = aliased_size + self.totals.size - size
        self.nested -= 1
        (self.own, self.aliased), self.is_in_aliased = waiting, was_in_aliased
        return 0

    cdef int take_round(self, container, Py_ssize_t length, Py_ssize_t start, Py_ssize_t end) except -1:
        """Walk the items from `start` to `end` of each stretch."""
        cdef Py_ssize_t stretch, first, size = length // STRETCHES
        for stretch in range(STRETCHES):
            for first in range(stretch * size + start, stretch * size + end, LONG):
                self.is_in_aliased = False
                self.meet_range(container, first, min(first + LONG, stretch * size + end))
                self.drain()
        return 0

    cdef int sample(self, container, Py_ssize_t length) except -1:
        """Walk a growing sample of the items, and scale it up. If much is aliased, walk them all."""
        cdef Py_ssize_t size = length // STRETCHES, done = 1, more
        self.totals.packed += (14 if type(container) is dict else 6) * length
        # The remainder and the first round are not scaled, since they bring in what all the items have in common.
        self.is_in_aliased = False
        self.meet_range(container, size * STRETCHES, TO_THE_END)
        self.take_round(container, length, 0, 1)
        cdef Totals before = self.totals
        self.delegate.begin_sample()
        while done < size and (done < 8 or self.totals.count - before.count < ENOUGH):
            more = min(2 * done, size)
            self.take_round(container, length, done, more)
            done = more
        cdef double aliased = self.totals.aliased_size - before.aliased_size
        cdef double new = self.totals.size - before.size
        cdef double factor = (size - done) / (done - 1.0)
        if aliased > 0.1 * new:
            factor = 0
            self.take_round(container, length, done, size)
        self.delegate.end_sample(1 + factor)
        self.totals.count += factor * (self.totals.count - before.count)
        self.totals.size += factor * (new - aliased)
        self.totals.touched += factor * (self.totals.touched - before.touched)
        self.totals.dicts += factor * (self.totals.dicts - before.dicts)
        self.totals.packed += factor * (self.totals.packed - before.packed)
        return 0
