"""Counts how often the data itself leads to each object, so that its bytes do not depend on outside references.

The writer marks what it may meet again. Going by reference counts alone, a variable that holds a record in one rank
would shift all that follows, and keep that rank's data from merging. Most data has no object with two references, and
is never walked.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.function cimport PyFunction_Check
from cpython.mem cimport PyMem_Free
from cpython.module cimport PyModule_Check
from cpython.ref cimport Py_XDECREF, Py_XINCREF, PyObject
from cpython.type cimport PyType_Check

from onecopy._format.wire.cpython cimport item_at, item_count, refcount
from onecopy._format.wire.parts cimport is_flat_tuple, is_scalar, push, push_referents
from onecopy._format.write.state.constant_table cimport LONGEST_RECENT
from onecopy._format.write.state.identity_table cimport Entry
from onecopy._format.write.weigher cimport BY_REFERENCE

from numpy import ndarray

cdef object array_type = ndarray
cdef uint64_t UNMARKED = 1ULL << 62  # with a writer's number, in place of a count of 1

cdef enum:
    ALIASED = 1  # in the lowest bit of a pointer on the stack


cdef inline PyObject* without_flag(PyObject* word) noexcept:
    return <PyObject*>(<size_t>word & ~<size_t>ALIASED)


cdef inline bint is_never_marked(PyObject* obj) noexcept:
    if type(<object>obj) is str:
        return refcount(obj) == 1 or len(<str>obj) <= LONGEST_RECENT
    return is_scalar(obj) or is_flat_tuple(obj) or PyType_Check(<object>obj)


cdef inline bint seems_numbers(obj) noexcept:
    """To look at each number would take nearly as long as to write it."""
    if type(obj) is not list or item_count(obj) == 0:
        return False
    cls = type(<object>item_at(obj, 0))
    return (cls is int or cls is float) and type(<object>item_at(obj, item_count(obj) - 1)) is cls


@cython.final
cdef class Repeats:
    def __cinit__(self, list roots not None):
        self.roots, self.counts, self.discarded = roots, IdentityTable(), set()

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.stack.size):
            Py_XDECREF(without_flag(self.stack.items[i]))
        PyMem_Free(self.stack.items)

    cdef bint may_repeat(self, obj, IdentityTable aside, uint64_t writer) except -1:
        """Whether an object with several references may be met again. If not, it is noted as this writer's.

        `aside` is the weigher's table, and `writer` is from `new_writer`.
        """
        if self.roots is not None:
            self.walk(aside)
        cdef Entry* entry = self.counts.find(obj)
        if entry == NULL or self.is_useless or 1 < entry.value < UNMARKED:
            return True
        entry.value = UNMARKED | writer
        return False

    cdef bint is_missed(self, obj) except -1:
        """Whether the object has been written without a mark, because the walk missed a way to it.

        It does not see what an instance's pickling code leads to, nor into a list that seems to hold numbers.
        All has then to be written again, and `may_repeat` is always true.
        """
        cdef Entry* entry = NULL if self.is_useless else self.counts.find(obj)
        if entry == NULL or entry.value < UNMARKED or entry.value - UNMARKED in self.discarded:
            return False
        self.is_useless = True
        return True

    cdef uint64_t new_writer(self) noexcept:
        self.writer_count += 1
        return self.writer_count

    cdef int walk(self, IdentityTable aside) except -1:
        cdef PyObject* word
        cdef Entry* entry
        self.push_parts(self.roots)
        self.roots = None
        while self.stack.size:
            PyErr_CheckSignals()
            self.stack.size -= 1
            word = self.stack.items[self.stack.size]
            obj = <object>without_flag(word)
            Py_XDECREF(<PyObject*>obj)
            if <size_t>word & ALIASED:
                if (entry := self.counts.find(obj)) != NULL:
                    entry.value += 1
                    continue
                self.counts.set(obj, 1)
                if (entry := aside.find(obj)) != NULL and entry.value == BY_REFERENCE:
                    continue
            if not PyFunction_Check(obj) and not PyModule_Check(obj) and not seems_numbers(obj):
                self.push_parts(obj)
        return 0

    cdef int push_parts(self, obj) except -1:
        cdef Py_ssize_t i, first = self.stack.size, kept = first
        cdef PyObject* part
        if isinstance(obj, array_type) and obj.dtype.kind == "O":  # the garbage collector does not see its cells
            for cell in array_type.view(obj, array_type).flat:
                if not is_never_marked(<PyObject*>cell):
                    push(&self.stack, <PyObject*>(<size_t><PyObject*>cell | (refcount(<PyObject*>cell) > 2)))
                    Py_XINCREF(<PyObject*>cell)
            first = kept = self.stack.size
        try:
            push_referents(&self.stack, obj)
        finally:
            for i in range(first, self.stack.size):  # no Python code runs, so the counts are true
                part = self.stack.items[i]
                if not is_never_marked(part):
                    self.stack.items[kept] = <PyObject*>(<size_t>part | (refcount(part) > 1))
                    Py_XINCREF(part)
                    kept += 1
            self.stack.size = kept
        return 0
